import re
import shlex
import subprocess
import sys

from multiact.spec.shipped import ROOT


def test_the_examples_of_the_guide_run(multiact, folder):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/your-own.md").read_text(), re.DOTALL)
    outputs = []
    for language, text in blocks:
        lines = text.splitlines()
        if language == "python":
            assert len(list(filter(None, lines))) < 10
            (folder / lines[0].removeprefix("# ")).write_text(text)
        for program, *arguments in map(shlex.split, lines if language == "sh" else []):
            if program == "multiact":
                finished = multiact(*arguments)
                assert finished.status == 0, finished.err
                outputs.append(finished.out + finished.err)
            else:
                outputs.append(subprocess.check_output([sys.executable, *arguments], text=True))

    model, _, data, activation, library = outputs
    assert "0: ReLU at 2, 32 units" in model
    assert re.search(r"holding out 3\d of 178 samples, stratified", data)
    assert "'Unnamed: 0' looks like an id" in data
    assert "my_activations.snake" in activation
    assert re.fullmatch(r"tensor\(\d\)\n", library)
