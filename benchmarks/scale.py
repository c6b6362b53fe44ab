"""Overheads that must not grow: planning, repeating and collecting, at 1 and 10 times the size."""

import tempfile

from benchmarks.contenders import timed

FIFTEEN_SCHEMES = "scheme=glob([*_double,*_triple,*_half,vanilla,leaky_relu,tanh])"
TINY = ("dataset=cross", "training.epochs=1", FIFTEEN_SCHEMES)


def main():
    with tempfile.TemporaryDirectory() as scratch:

        def show(title, run):
            memory = (
                f", {run.peak_bytes / 1e9:.2f} GB in the largest process" if run.peak_bytes else ""
            )
            print(f"{title}: {run.seconds:.1f} s{memory}", flush=True)

        store = f"output_dir={scratch}/runs"
        for seeds in (223, 2230):
            dry = timed("sweep=paper", f"seed=range({seeds})", "dry_run=true", store)
            show(f"planning {45 * seeds:,} runs", dry)
        rates = "training.lr=range(0.001,0.2235,0.001)"
        dry = timed("sweep=paper", "seed=0", rates, "dry_run=true", store)
        show(f"planning {45 * 223:,} runs that all differ in settings", dry)

        for seeds in (30, 667):
            sweep = (*TINY, f"seed=range({seeds})", store, "name=tiny")
            show(f"growing a sweep of one-epoch runs to {15 * seeds:,}", timed(*sweep))
            show(f"repeating {15 * seeds:,} finished runs", timed(*sweep))
        collected = timed(f"{scratch}/runs", program="multiact-collect")
        show(f"collecting {15 * seeds:,} runs, report included", collected)
        show("sweep=demo", timed("sweep=demo", store))


if __name__ == "__main__":
    main()
