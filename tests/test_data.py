import gzip
import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from conftest import DATA, TINY, expansion_of, forget_users_files, options_for, runs_of, train_here
from PIL import Image

from multiact.data import official
from multiact.data.batches import augmented
from multiact.data.resident import data_for
from multiact.errors import InputError
from multiact.models.building import build_model
from multiact.worker.planning import plan

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.integers(256, size=(60, 3, 6, 6), dtype=np.uint8), np.arange(60) % 3


def data_of(*overrides):
    return data_for(runs_of(*overrides)[0].experiment, DATA, "cpu")


def refusal(*overrides):
    with pytest.raises(InputError) as raised:
        runs = runs_of(*overrides)
        plan(runs, {run.id for run in runs}, expansion_of(*overrides).options)
    return str(raised.value)


NPZ = ("dataset=npz", "dataset.path=données 1.npz")


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (IMAGES.transpose(0, 2, 3, 1), LABELS),
        (IMAGES, LABELS + 7),
        (IMAGES, LABELS.astype(float)[:, None]),
        (IMAGES, np.eye(3)[LABELS]),
        (IMAGES, np.array(["ant", "bee", "été"])[LABELS]),
        (IMAGES, np.array([b"a", b"b", b"c"])[LABELS]),
    ],
)
def test_every_way_of_saving_the_same_data_reads_alike(folder, x, y):
    np.savez("données 1.npz", x_train=x[:45], y_train=y[:45], x_test=x[45:], y_test=y[45:])
    data = data_of(*NPZ, "training.validation=0")
    assert np.array_equal(data.train.inputs, IMAGES[:45])
    assert data.test.targets.tolist() == LABELS[45:].tolist()


def test_a_missing_test_split_is_stratified_seeded_and_disjoint(folder):
    np.savez("données 1.npz", x_train=np.arange(100), y_train=np.repeat([0, 1, 2], [70, 20, 10]))
    data = data_of(*NPZ)
    assert data.test.targets.bincount().tolist() == [14, 4, 2]
    every = torch.cat([split.inputs for split in (data.train, data.validation, data.test)])
    assert sorted(every.ravel().tolist()) == list(range(100))
    assert torch.equal(data_of(*NPZ, "seed=1").test.inputs, data.test.inputs)
    assert not torch.equal(data_of(*NPZ, "dataset.seed=1").test.inputs, data.test.inputs)


def test_statistics_come_from_the_training_split_alone(folder):
    x = RANDOM.normal(5, 3, size=(60, 4))
    np.savez("données 1.npz", x_train=x, y_train=LABELS, x_test=x + 100, y_test=LABELS)
    data = data_of(*NPZ)
    scaled = data.scaled(data.train.inputs)
    assert scaled.mean(0).tolist() == pytest.approx([0] * 4, abs=1e-5)
    assert scaled.std(0, correction=0).tolist() == pytest.approx([1] * 4, abs=1e-5)


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"x_train": np.where(np.arange(60) == 7, np.nan, 0)}, "sample 7 has a NaN"),
        ({"y_train": LABELS[1:]}, "60 inputs but 59 labels"),
        ({"y_train": LABELS * 0}, "only one class"),
        ({"y_train": np.where(LABELS, LABELS, np.nan)}, "sample 0 has a NaN or infinite label"),
        ({"y_train": LABELS.astype(object)}, "never unpickled"),
        ({"x_test": IMAGES}, "has no y_test"),
        ({"x_test": IMAGES, "y_test": LABELS + 1}, "test label '3'"),
        ({"x_test": IMAGES[..., :5], "y_test": LABELS}, "but test inputs"),
    ],
)
def test_bad_data_is_refused_with_the_file_and_the_cause(folder, arrays, said):
    np.savez("données 1.npz", **{"x_train": IMAGES, "y_train": LABELS} | arrays)
    message = refusal(*NPZ)
    assert said in message
    assert "données 1.npz" in message


def test_a_folder_as_people_keep_it(folder):
    for name in ("cat", "dog", ".ipynb_checkpoints", "__MACOSX"):
        (folder / "pets" / name).mkdir(parents=True)
        for index, mode in enumerate(["RGB", "RGB", "RGB", "L", "RGBA", "P", "CMYK"]):
            suffix = ".JPG" if mode == "CMYK" else ".png"
            image = Image.new("RGB", (8 + index // 4, 6), "white").convert(mode)
            image.save(folder / "pets" / name / f"{index}{suffix}")
    for stray in (".DS_Store", "cat/Thumbs.db", "cat/._0.png", "dog/notes.txt"):
        (folder / "pets" / stray).write_bytes(b"stray")
    data = data_of("dataset=folder", "dataset.path=pets", "training.validation=0")
    assert (data.classes, data.shape) == (["cat", "dog"], (3, 6, 8))
    assert len(data.train) + len(data.test) == 14
    assert data.train.inputs.min() == 255

    (folder / "pets/dog/broken.png").write_bytes((folder / "pets/dog/0.png").read_bytes()[:50])
    assert "broken.png is not a readable image" in refusal(
        "dataset=folder", "dataset.path=pets", "dataset.seed=1"
    )


def test_a_torch_dataset_trains_and_its_content_is_in_the_id(folder):
    source = """
import torch
def points(train, count):
    x = torch.randn(count if train else 20, 3) + float(open("offset").read())
    return torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long())
"""
    (folder / "mine.py").write_text(source)
    (folder / "offset").write_text("0")
    command = ("dataset=custom", "dataset._target_=mine.points", "dataset.count=50", *TINY)
    (stored,) = train_here(runs_of(*command), options_for(folder))
    assert (stored.result.status, stored.settings["dataset"]["name"]) == ("done", "points")
    forget_users_files(folder)
    assert runs_of(*command)[0].id == stored.id
    (folder / "offset").write_text("1")
    forget_users_files(folder)
    assert runs_of(*command)[0].id != stored.id


def test_nested_targets_are_built(folder):
    norm = "{_target_:torch.nn.BatchNorm2d,_partial_:true,eps:0.5}"
    target = "architecture._target_=torchvision.models.resnet18"
    (run,) = runs_of("architecture=custom", target, f"architecture.norm_layer={norm}")
    model = build_model(run, (3, 8, 8), 4)
    assert (model.bn1.eps, model.fc.out_features) == (0.5, 4)


def test_moving_data_keeps_the_id_and_editing_it_does_not(folder):
    for name, labels in [("a", LABELS), ("c", LABELS + 1)]:
        np.savez(name, x_train=IMAGES, y_train=labels)
    (folder / "b.npz").write_bytes((folder / "a.npz").read_bytes())
    a, b, c = runs_of("dataset=npz", "dataset.path=a.npz,b.npz,c.npz")
    assert a.id == b.id != c.id


def test_models_that_cannot_work_are_refused_before_training(folder):
    (folder / "mine.py").write_text(
        "from torch.nn import *\n"
        "def net(): return Sequential(Flatten(), Linear(64, 5), ReLU(), Linear(5, 3))"
    )
    custom = ("architecture=custom", "architecture._target_=mine.net")
    assert "mine.net on digits: the output size is (3,), for 10 classes" in refusal(*custom)
    assert "the input is too small: layer 4 of cnn (conv) gets only 6×2×2" in refusal(
        "architecture=cnn"
    )
    assert "needs images" in refusal("dataset=cross", "architecture=lenet")
    assert "need images" in refusal("dataset=cross", "training.flip=true")
    assert "unknown site 'added'" in refusal("scheme.sites.added=tanh")
    assert "cannot import mine.absent" in refusal("scheme.activation=mine.absent")
    assert "engine=pack is not possible" in refusal("scheme=torch.nn.RReLU", "engine=pack")


def test_the_articles_padding_pixels_and_split(folder):
    np.savez("données 1.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
    data = data_of(*NPZ, "architecture=lenet", "training=ladder")
    scaled = data.scaled(data.validation.inputs)
    assert np.array_equal(scaled[:, :, 13:19, 13:19], IMAGES[48:])
    assert (data.shape, scaled.sum()) == ((3, 32, 32), IMAGES[48:].sum())


def test_flip_and_crop_worked_by_hand():
    images = torch.tensor([[[[1, 2], [3, 4]]]] * 2)
    moved = augmented(images, torch.tensor([[1, 1, 1], [0, 0, 2]]), margin=1)
    assert moved[:, 0].tolist() == [[[2, 1], [4, 3]], [[0, 0], [2, 0]]]


@pytest.fixture
def mirror():
    """A server on loopback with one gzipped file, and the layout that asks for it."""
    content, requests = b"official" * 100, []
    archive = gzip.compress(content)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            time.sleep(1 if "stalls" in self.path else 0.05)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(archive[:-9] if "cuts" in self.path else archive)

        def log_message(self, *_):
            pass

    def layout(*behaviours):
        urls = [f"http://127.0.0.1:{server.server_port}/{each}/data.gz" for each in behaviours]
        files = {"data": hashlib.md5(content).hexdigest()}
        archives = [official.Archive(urls, hashlib.md5(archive).hexdigest())]
        return official.Layout("raw", files, lambda: archives)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield layout, requests, archive
        server.shutdown()


def test_many_at_once_download_once_and_a_bad_mirror_is_passed_over(folder, mirror):
    layout, requests, _ = mirror
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: official.ensure_present(layout("cuts", "good"), folder), range(4)))
    assert requests == ["/cuts/data.gz", "/good/data.gz"]
    assert (folder / "raw/data").read_bytes() == b"official" * 100


@pytest.mark.parametrize(("behaviour", "said"), [("stalls", "timed out"), ("cuts", "checksum")])
def test_a_failed_download_says_what_to_put_where(folder, mirror, monkeypatch, behaviour, said):
    layout, requests, archive = mirror
    monkeypatch.setattr(official, "TIMEOUT_SECONDS", 0.3)
    with pytest.raises(InputError, match=rf"(?s){said}.*Put these files.*raw.*data\.gz"):
        official.ensure_present(layout(behaviour), folder)
    assert not list(folder.glob("raw/data*"))
    (folder / "raw/data.gz").write_bytes(archive)
    official.ensure_present(layout(behaviour), folder)
    assert len(requests) == 1


def test_an_existing_root_is_only_read_and_a_truncated_file_is_named(folder, mirror):
    layout, requests, _ = mirror
    (folder / "raw").mkdir()
    (folder / "raw/data").write_bytes(b"official" * 100)
    official.ensure_present(layout("good"), folder)
    assert ([path.name for path in folder.rglob("*")], requests) == (["raw", "data"], [])
    (folder / "raw/data").write_bytes(b"official")
    with pytest.raises(InputError, match="data is truncated"):
        official.ensure_present(layout("good"), folder)


def needs(source):
    layout = official.layout_of(source)
    if not all((DATA / layout.folder / file).exists() for file in layout.files):
        pytest.skip(f"{source} is not in {DATA}")


@pytest.mark.parametrize(
    ("source", "shape", "count"),
    [("fashion_mnist", (1, 28, 28), 60_000), ("cifar10", (3, 32, 32), 50_000)],
)
def test_the_real_data_loads_whole(source, shape, count):
    needs(source)
    data = data_of(f"dataset={source}", "training.validation=0")
    assert (data.shape, len(data.train), len(data.test)) == (shape, count, 10_000)
    assert [float(each) for each in data.scaled(data.test.inputs).aminmax()] == pytest.approx(
        [-1, 1]
    )


def test_the_default_recipe_learns_mnist(folder):
    needs("mnist")
    (stored,) = train_here(runs_of("dataset=mnist"), options_for(folder))
    assert stored.score("test") > 97
