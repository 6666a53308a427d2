"""Formats that mpiamp does not read, by how they start, and how to convert each."""

import re

_BY_PANDAS = "Read it with pandas.{}, and save it with to_csv"
_BY_PLINK = "Convert it, with its dosages, by: plink2 {} --make-pgen --out cohort"
_UNPACK = "Unpack it first"
_TO_NUMPY = "Read it with {}, and save the array with numpy.save"

UNREAD = {
    rb"\x80[\x02-\x05]": ("a pickle, which could run code", "Save the arrays with numpy.savez"),
    rb"# Created by Octave": ("Octave's text format", "Save it with: save -v7"),
    rb"RD[XA]\d": ("an R workspace", "Save the arrays with write.csv or rhdf5"),
    rb"X\n\x00\x00": ("an R object", "Save it with write.csv or rhdf5"),
    rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[\[{]|\[\s*[-\d"][^\]]*,[^\]]*(?:\]\s*)?\Z)': (
        "JSON",
        _BY_PANDAS.format("read_json"),
    ),
    rb"[^\n]*\n(?: +\d+){4,5} *\r?\n(?i:[rcpiq][suhzr][ae])(?: +\d+){3}": (
        "a Harwell-Boeing or Rutherford-Boeing matrix",
        "Take its Matrix Market form, or convert it with scipy.io.hb_read and scipy.io.mmwrite",
    ),
    rb"(?:\s*%[^\n]*\n)*+\s*(?i:@relation)": ("Weka's ARFF", _TO_NUMPY.format("scipy.io.arff.loadarff")),
    rb"\s*##TITLE *=": ("a JCAMP-DX spectrum", "Export the spectra as one CSV table"),
    rb"##fileformat=VCF": ("a VCF file", _BY_PLINK.format("--vcf FILE dosage=DS")),
    rb"BCF\x02": ("a BCF file", _BY_PLINK.format("--bcf FILE dosage=DS")),
    rb"(?s:.{16})bgen": ("a BGEN file", _BY_PLINK.format("--bgen FILE ref-first --sample FILE.sample")),
    rb"(?:\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)": ("XML or HTML", "Save the table as CSV"),
    rb"CDF[\x01\x02\x05]": ("netCDF-3", "Convert it with: nccopy -k nc4"),
    rb"\x0e\x03\x13\x01": ("HDF4", "Convert it with h4toh5"),
    rb"ARROW1\x00|FEA1\x00": ("an Arrow or Feather file", _BY_PANDAS.format("read_feather")),
    rb"SQLite format 3": ("an SQLite database", "Export the table with: sqlite3 -header -csv"),
    rb"\$FL[23]@": ("an SPSS file", _BY_PANDAS.format("read_spss")),
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00": ("a Stata file", _BY_PANDAS.format("read_stata")),
    rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*": ("a SAS file", _BY_PANDAS.format("read_sas")),
    rb"SIMPLE  =": ("a FITS file", _TO_NUMPY.format("astropy.io.fits")),
    rb"RIFF(?s:....)WAVE": ("a WAV sound", _TO_NUMPY.format("scipy.io.wavfile")),
    rb"(?s:.{128})DICM": ("a DICOM image", _TO_NUMPY.format("pydicom")),
    rb"(?s:.{344})n\+1\x00": ("a NIfTI image", _TO_NUMPY.format("nibabel")),
    rb"%PDF-": ("a PDF document", "Save the table in it as CSV"),
    rb"\x28\xb5\x2f\xfd": ("a Zstandard stream", _UNPACK),
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\x00 ]": ("an archive of files", _UNPACK),
}


def why_unread(head: bytes) -> str | None:
    """What the file is that starts so, if it is in one of these formats. It goes on from the file's name."""
    for pattern, (what, remedy) in UNREAD.items():
        if re.match(pattern, head):
            return f"is {what}: mpiamp does not read that format. {remedy}"
    return None
