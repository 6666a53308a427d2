"""Write two simulated cohorts as PLINK 1 files, with a trait that five variants affect."""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
samples, variants, causal = 1200, 2000, [150, 620, 930, 1310, 1780]
alleles = rng.random((variants, 2, samples)) < 0.3
for j in range(1, variants):  # Linkage: an allele usually repeats the one before it.
    alleles[j] = np.where(rng.random((2, samples)) < 0.93, alleles[j - 1], alleles[j])
counts = alleles.sum(axis=1)

age = rng.integers(20, 70, samples)
height = 175 - 0.1 * age + [3, -2.5, 2, 2.5, -2] @ counts[causal] + 4 * rng.standard_normal(samples)
for file, name, values in [("traits.txt", "height", height), ("covariates.txt", "age", age)]:
    Path(file).write_text(f"FID IID {name}\n" + "".join(f"f{i} s{i} {v:g}\n" for i, v in enumerate(values)))

bim = "".join(f"{1 + j // 500} snp{j} 0 {10_000 * (1 + j % 500)} A G\n" for j in range(variants))
for stem, members in [("train", range(1000)), ("new", range(1000, samples))]:
    codes = np.array([3, 2, 0])[counts[:, members]]  # two bits for 0, 1 or 2 copies of the first allele
    packed = codes.reshape(variants, -1, 4) @ [1, 4, 16, 64]
    Path(f"{stem}.bed").write_bytes(b"\x6c\x1b\x01" + packed.astype(np.uint8).tobytes())
    Path(f"{stem}.bim").write_text(bim)
    Path(f"{stem}.fam").write_text("".join(f"f{i} s{i} 0 0 0 -9\n" for i in members))
