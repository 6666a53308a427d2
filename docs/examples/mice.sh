#!/bin/bash
# Fits the share of CD8 cells on four fifths of 1,410 mice, adjusting for sex. It gives the heritability,
# credible sets and a test of each variant, and predicts the other mice.
#
#   bash mice.sh FOLDER/mouse_hs1940
#
# The data are from Valdar et al. 2006, and are among GEMMA's examples (Debian's gemma-doc, gzipped).
set -euo pipefail
mice=$1

awk 'NR % 5 {print $1, $2}' "$mice.fam" > train.txt
awk 'BEGIN {print "FID IID cd8"} {print $1, $2, $6}' "$mice.fam" > traits.txt
awk 'BEGIN {print "FID IID sex"} {print $1, $2, ($5 == 1 ? "male" : "female")}' "$mice.fam" > covariates.txt

python -m mpiamp solve "$mice.bed" traits.txt --covariates covariates.txt --keep train.txt \
  --association tests.csv -o cd8.h5
python -m mpiamp predict cd8.h5 "$mice.bed" --covariates covariates.txt -o cd8.csv
python -m mpiamp plot cd8.h5 -o cd8.png --dpi 100

python - <<'END'
import pandas as pd

tests = pd.read_csv("tests.csv").query("p < 5e-8")
print(tests.sort_values("p").drop_duplicates("chromosome").to_string(index=False))

held_out = pd.read_csv("cd8.csv").merge(pd.read_csv("traits.txt", sep=" "))[4::5].dropna()
error = ((held_out.cd8 - held_out.prediction) ** 2).mean()
print(f"R2 on {len(held_out)} held-out mice: {1 - error / held_out.cd8.var():.2f}")
END
