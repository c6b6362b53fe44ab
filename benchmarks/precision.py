"""What bfloat16 gains on whole `mlp` runs, with both of its recipes."""

import tempfile

import pandas

from benchmarks.contenders import timed

RUNS = ("dataset=mnist", "scheme=vanilla,once_triple", "seed=range(3)")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in ("paper_mlp", "default"):
            seconds = {}
            for precision in ("float32", "bfloat16"):
                place = (f"output_dir={scratch}", "name=tables")
                timed(*RUNS, f"training={recipe}", f"precision={precision}", *place)
                runs = pandas.read_csv(f"{scratch}/tables/runs.csv")
                seconds[precision], accuracy = runs.seconds.mean(), runs.test_accuracy.mean()
                print(f"{recipe}, {precision}: {seconds[precision]:.2f} s a run, {accuracy:.2f}%")
            print(f"{recipe}: bfloat16 is {seconds['float32'] / seconds['bfloat16']:.2f}× as fast")


if __name__ == "__main__":
    main()
