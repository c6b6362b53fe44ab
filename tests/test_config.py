import csv
import shlex

import pytest
import torch
from conftest import expansion_of, runs_of
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from multiact.config.schema import experiment_from
from multiact.models.building import build_model
from multiact.nn.activation import sites_of
from multiact.results.rows import PUBLISHED
from multiact.spec.activation import CATALOGUE
from multiact.spec.shipped import CONF, SWEEPS


def write(path, text, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **{"encoding": "utf-8"} | how)


def test_every_shipped_file_builds(folder):
    runs = [
        *runs_of("scheme=glob(*)"),
        *runs_of("training=glob(*)"),
        *runs_of("architecture=glob(*,exclude=custom)"),
        *runs_of("dataset=glob(*,exclude=[custom,npz,folder,table,text,shakespeare])"),
        *expansion_of("dataset=table", "dataset.path=t.csv", "dataset.label=y").runs,
        *expansion_of("dataset=npz", "dataset.path=data.npz").runs,
        *expansion_of("dataset=folder", "dataset.path=.").runs,
    ]
    for run in runs:
        assert build_model(run, (3, 32, 32), 10).eval()(torch.zeros(2, 3, 32, 32)).shape == (2, 10)
    for run in expansion_of("dataset=text,shakespeare", "dataset.path=t.txt").runs:
        assert build_model(run, (8,), 5)(torch.zeros(2, 8, dtype=torch.int64)).shape == (2, 8, 5)
        runs.append(run)
    for group in ("dataset", "architecture", "scheme", "training"):
        built = {run.experiment.settings[group]["name"] for run in runs}
        files = {path.stem for path in (CONF / group).iterdir()} - {"custom"}
        assert built == files | (CATALOGUE.keys() if group == "scheme" else set())


def test_every_sweep_has_its_size():
    sizes = {path.stem: len(runs_of(f"sweep={path.stem}")) for path in SWEEPS.iterdir()}
    assert sizes == {
        "activations": 240,
        "demo": 35,
        "paper": 450,
        "paper_tuned": 675,
        "absolute": 80,
        "absolute_deep": 8,
        "flags": 600,
        "depth": 300,
        "resnet": 32,
        "abs_mixtures": 60,
        "transformer": 30,
        "search": 56,  # of the rivals, at one rate
        "carry_over": 195,
        "paper_settled": 30,  # in the first round
        "absolute_settled": 20,
    }


@pytest.mark.parametrize(
    ("overrides", "shape", "parameters"),
    [
        ("architecture=mlp", (1, 28, 28), 795_010),
        ("dataset=cifar10", (3, 32, 32), 36_798),
        ("architecture=lenet", (1, 32, 32), 368_426),
        ("architecture=lenet_small", (1, 32, 32), 51_890),
        ("architecture=lenet_tiny", (1, 32, 32), 10_615),
        ("architecture=lenet_conv120", (1, 32, 32), 76_226),
        ("architecture=lenet_conv64", (1, 32, 32), 227_474),
        ("architecture=lenet_deep", (1, 32, 32), 511_226),
        ("dataset=cross", (2,), 27),
        ("dataset=cross architecture.depth=2", (2,), 57),
    ],
)
def test_parameter_counts_are_the_sources(overrides, shape, parameters):
    model = build_model(runs_of(*overrides.split())[0], shape, 2 if len(shape) == 1 else 10)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters


def test_the_added_layers_of_lenet_deep_can_have_their_own_activation():
    (run,) = runs_of("architecture=lenet_deep", "scheme=abs", "scheme.sites.added=tanh")
    palettes = [site.rule.palette for site in sites_of(build_model(run, (1, 32, 32), 10))]
    assert palettes == [("abs",)] * 6 + [("tanh",)] * 20


def test_fast_composition_gives_what_hydra_gives():
    grid = "dataset=digits,cifar10 scheme=once_triple,tanh training=ladder,default training.lr=1,2"
    expansion = expansion_of(*grid.split())
    with initialize_config_dir(str(CONF), version_base="1.3"):
        for run, job in zip(expansion.runs, expansion.jobs, strict=True):
            overrides = [f"{key}={value}" for key, value in job.items()]
            config = compose("config", overrides, return_hydra_config=True)
            values = OmegaConf.to_container(config)
            del values["hydra"]
            assert experiment_from(values, config.hydra.runtime.choices) == run.experiment


def test_published_figures_belong_to_the_commands_beside_them():
    lines = list(csv.DictReader(PUBLISHED.read_text().splitlines()))
    assert len(lines) == 30
    for line in lines:
        assert runs_of(*shlex.split(line["overrides"]))[0].experiment.id == line["experiment_id"]


def test_the_id_follows_all_that_changes_a_result_and_nothing_else():
    (base,) = runs_of()
    # Stored runs are found by this: change it only with SEMANTICS.
    assert base.id == "fff0057e68cabed7"
    neutral = (
        "+scheme=vanilla.yaml device=cpu engine=single output_dir=x data_dir=y training.lr=0.001"
    )
    assert runs_of(*neutral.split())[0].id == base.id
    changes = "seed=1 dataset.seed=1 precision=float64 architecture.init=he training.eps=1e-7"
    assert len({base.id, *(runs_of(change)[0].id for change in changes.split())}) == 6


@pytest.mark.parametrize("multirun", [["-m"], []])
@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("schem=relu,abs", ["'schem'", "'scheme'", "dataset"]),
        ("scheme=rleu", ["'rleu'", "once_triple"]),
        ("scheme=relu,tahn", ["'tahn'", "'tanh'"]),
        ("sweep=papr", ["'papr'", "demo"]),
        ("training.lrr=1", ["'lrr'", "'lr'", "epochs"]),
        ("training.optimizer=adan", ["training.optimizer", "'adan'", "'adamw'"]),
    ],
)
def test_a_misspelling_is_named_with_the_valid_choices(multiact, folder, multirun, overrides, said):
    finished = multiact(*multirun, overrides)
    assert finished.status == 2
    assert all(word in finished.err for word in said), finished.err
    assert finished.err.count("\n") == 1
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("+training.lrr=1", "unknown key 'lrr'"),
        ("+lr=1", "unknown key 'lr'"),
        ("training.lr=nan", "finite"),
        ("training.lr=-1", "training.lr"),
        ("training.epochs=true", "should be a number"),
        ("seed=-1", "seed"),
        ("scheme=once_triple scheme.palette=[]", "scheme.palette: should not be empty"),
        ("seed=range(0)", "no runs"),
        ("scheme=glob(nothing*)", "no runs"),
        ("sweep=demo,paper", "one sweep file at a time"),
        ("seed=range(1000000000000)", "1,000,000"),
        ("seed=range(1001) training.epochs=range(1,1001)", "1,000,000"),
        ("device=gpu", "cuda:N"),
        ("engine=auto,single", "cannot be swept"),
        ("baseline=tanh", "unknown baseline 'tanh'"),
        ("name=runs", "cannot name"),
        ("training=ladder training.validation=0", "validation split"),
        ("dataset=cifar10 architecture.width=5", "no layer of cnn uses `width`"),
        ("scheme.palette=[abs,tanh]", "choose a mixing scheme"),
        ("training.momentum=0.9", "no effect"),
        ("scheme=once_triple scheme.activation=gelu", "no effect"),
        ("architecture._target_=mine.Net", "architecture=custom"),
        (
            "architecture.layers=[{dense:wide}] architecture.width=null architecture.depth=null",
            "layers.0.dense.units: ",
        ),
        ("training=null", "cannot be null"),
        ("dataset=npz", "needs dataset.path"),
        ("dataset=npz dataset.path=absent.npz", "absent.npz is not a file"),
        ("sweep=paper_tuned training.validation=0", "needs a validation split"),
        ("training.lr=interval(0,1)", "optimising sweeper"),
        ("seed=[1", "seed"),
    ],
)
def test_what_hydra_would_pass_over_is_an_error(multiact, overrides, said):
    finished = multiact(*overrides.split())
    assert finished.status == 2
    assert said in finished.err


def test_overrides_narrow_a_sweep_to_the_grids_that_have_them():
    runs = runs_of("sweep=paper", "dataset=cifar10", "seed=0", "training.epochs=1")
    trainings = {run.experiment.training for run in runs}
    assert len(runs) == 15
    assert [(each.name, each.epochs) for each in trainings] == [("paper_cnn", 1)]


def test_a_palette_leaves_the_baselines_alone_and_a_new_activation_renames_its_row():
    mixed = runs_of("scheme=relu,once_triple", "scheme.palette=[abs,relu,tanh]")
    assert [run.experiment.scheme.palette for run in mixed] == [("relu",), ("abs", "relu", "tanh")]
    assert len(runs_of("sweep=abs_mixtures", "scheme=relu")) == 10
    assert runs_of("scheme.palette=[gelu]")[0].experiment.scheme.name == "gelu"


@pytest.mark.parametrize("subfolder", ["sweep", "sweeps"])
def test_a_users_sweep_holds_several_grids_and_exclusions(folder, subfolder):
    text = """
grid: {seed: range(2)}
grids:
  - {scheme: [relu, abs], training.lr: [0.1, 0.2]}
  - {scheme: glob(once_d*)}
exclude:
  - {scheme: abs, training.lr: 0.2}
  - {scheme: relu, seed: 1}
"""
    write(folder / "mine" / subfolder / "own.yaml", text)
    runs = runs_of("--config-dir", "mine", "sweep=own")
    assert [(r.experiment.scheme.name, r.experiment.training.lr, r.seed) for r in runs] == [
        *[("relu", 0.1, 0), ("relu", 0.2, 0), ("abs", 0.1, 0), ("abs", 0.1, 1)],
        *[("once_double", 0.001, 0), ("once_double", 0.001, 1)],
    ]


def test_yaml_from_windows_in_a_folder_with_spaces_and_accents(folder):
    text = "# Größe\n# @package _global_\nhydra:\n  sweeper:\n    params:\n      seed: 1,2\n"
    write(folder / "mes réglages/sweep/été.yaml", text, encoding="utf-8-sig", newline="\r\n")
    expansion = expansion_of("--config-dir", "mes réglages", "sweep=été", "output_dir=où (1), là")
    assert [run.seed for run in expansion.runs] == [1, 2]
    assert expansion.options.output_dir == folder / "où (1), là"


def test_a_global_sweep_file_sets_values_and_groups_directly(folder):
    text = "# @package _global_\ndefaults:\n  - override /dataset: cross\ntraining: {lr: 0.5}"
    write(folder / "mine/sweeps/own.yaml", text)
    experiment = runs_of("--config-dir", "mine", "sweep=own")[0].experiment
    assert (experiment.architecture.name, experiment.training.lr) == ("flag_net", 0.5)


def test_interpolations_follow_each_job():
    runs = runs_of("seed=3,4", "dataset.seed=${seed}")
    assert [run.experiment.dataset.seed for run in runs] == [3, 4]


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("scheme/vanilla", "activation: tanh", "rename it"),
        ("sweep/own", "grid:\n  seed: 010", "line 2"),
        ("sweep/own", "gird: {seed: 1}", "Did you mean 'grid'"),
        ("sweep/own", "grid: {scheme: relu}\nexclude: [{scheme: rleu}]", "'rleu'"),
        ("sweep/own", "grid: {baseline: vanila}", "unknown baseline"),
        ("training/own", "", "own.yaml should hold"),
        ("training/own", "lr: 1\nlr: 2", "duplicate key"),
        ("training/own", "lr: [1", "own.yaml"),
        ("training/own", "learning_rate: 1", "unknown key 'learning_rate'"),
        ("architecture/own", "layers: [flatten, dens: 3]", "Did you mean 'dense'"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(multiact, folder, file, text, said):
    write(folder / "mine" / f"{file}.yaml", text)
    finished = multiact("--config-dir", "mine", file.replace("/", "="))
    assert finished.status == 2
    assert said in finished.err


def test_help_config_and_completion(multiact, monkeypatch):
    assert "sweep: abs_mixtures, absolute" in multiact("--help").out
    assert "lr: 0.5" in multiact("training.lr=0.5", "--cfg", "job").out
    monkeypatch.setenv("COMP_LINE", "multiact scheme=once_t")
    assert multiact("-sc", "query=bash").out.strip() == "scheme=once_triple"
