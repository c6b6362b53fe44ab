"""`convert` on model zoos. The oracle is the same weights in a model built with that activation."""

import copy
from functools import partial
from unittest.mock import patch

import pytest
import timm
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from torchvision import models

from multiact import convert
from multiact.nn.activation import sites_of

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
IDS = torch.randint(50, (2, 7), generator=torch.Generator().manual_seed(0))
_CONVNEXT = [models.convnext.CNBlockConfig(8, 16, 1), models.convnext.CNBlockConfig(16, None, 1)]
TORCHVISION = {
    "resnet": (partial(models.ResNet, models.resnet.Bottleneck, [1] * 4), "relu", 13),
    "vgg": (
        lambda: nn.Sequential(models.vgg.make_layers([8, "M", 8]), nn.Conv2d(8, 2, 1)),
        "relu",
        2,
    ),
    "googlenet": (partial(models.googlenet, init_weights=False), "relu", 61),
    "densenet": (partial(models.DenseNet, 4, (2, 2), 8), "relu", 11),
    "squeezenet": (models.squeezenet1_1, "relu", 25),
    "shufflenet": (models.shufflenet_v2_x0_5, "relu", 37),
    "mobilenet": (partial(models.mobilenet_v2, width_mult=0.25), "relu6", 35),
    "efficientnet": (models.efficientnet_b0, "silu", 49),
    "regnet": (models.regnet_y_400mf, "relu", 65),
    "convnext": (partial(models.ConvNeXt, _CONVNEXT, layer_scale=1), "gelu", 2),
    "vit": (partial(models.VisionTransformer, 32, 8, 2, 2, 8, 16), "gelu", 2),
    "swin": (partial(models.SwinTransformer, [4, 4], 8, [2], [2], [4, 4]), "gelu", 2),
}
_SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_T5 = {"vocab_size": 50, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1}


def gpt2(activation):
    config = transformers.GPT2Config(**_SMALL, activation_function=activation, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def bert(activation):
    config = transformers.BertConfig(**_SMALL, intermediate_size=24, hidden_act=activation)
    return transformers.BertForMaskedLM(config)


def llama(activation):
    config = transformers.LlamaConfig(**_SMALL, intermediate_size=24, hidden_act=activation)
    return transformers.LlamaForCausalLM(config)


def t5(activation):
    config = transformers.T5Config(**_T5, feed_forward_proj=f"gated-{activation}")
    return transformers.T5ForConditionalGeneration(config)


def from_timm(name, **settings):
    return lambda activation: timm.create_model(name, act_layer=activation, **settings)


TEXT = {"input_ids": IDS}
OTHERS = {
    "gpt2": (gpt2, "gelu_new", "gelu_tanh", TEXT),
    "bert": (bert, "gelu_python", "gelu", TEXT),
    "llama": (llama, "silu", "silu", TEXT),
    "t5": (t5, "gelu_new", "gelu_tanh", TEXT | {"decoder_input_ids": IDS}),
    "timm_vit": (
        from_timm("test_vit", img_size=32, depth=2),
        "quick_gelu",
        "quick_gelu",
        {"x": IMAGES},
    ),
    "timm_efficientnet": (from_timm("test_efficientnet"), "hard_swish", "hardswish", {"x": IMAGES}),
}


def outputs_and_gradients(model, inputs, training):
    torch.manual_seed(0)
    model.train(training).zero_grad()
    outputs = [each for each in tree_leaves(model(**inputs)) if isinstance(each, torch.Tensor)]
    sum(each.square().mean() for each in outputs).backward()
    return outputs, {name: each.grad for name, each in model.named_parameters()}


def assert_same(ours, theirs, inputs):
    for training in (False, True):
        found = outputs_and_gradients(ours, inputs, training)
        expected = outputs_and_gradients(theirs, inputs, training)
        torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-9)


def with_weights_that_matter(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, std=0.1)
    return model.double()


@pytest.mark.parametrize("family", TORCHVISION)
def test_torchvision(family):
    build, own, sites = TORCHVISION[family]
    model = with_weights_that_matter(build())
    x = IMAGES.double()
    inputs = {"input" if family == "vgg" else "x": x}
    same, other = (convert(model, name, example_input=x) for name in (own, "softsign"))
    assert len(sites_of(same)) == sites
    assert same.state_dict().keys() == model.state_dict().keys()
    assert torch.equal(same.eval()(x), model.eval()(x))

    # These models take no activation as an argument, so PyTorch's own function is swapped.
    oracle, name = copy.deepcopy(model), "hardtanh" if own == "relu6" else own
    if family == "squeezenet":  # whose last ReLU has no weights after it, and so is an output
        oracle.classifier[2] = other.classifier[2] = nn.Threshold(0, 0)
    with patch.object(F, name, lambda x, *_, **__: x / (1 + x.abs())):
        assert_same(other, oracle, inputs)


@pytest.mark.parametrize("family", OTHERS)
def test_timm_and_hugging_face(family):
    build, theirs, ours, inputs = OTHERS[family]
    inputs = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
    model, oracle = with_weights_that_matter(build(theirs)), build("relu").double()
    oracle.load_state_dict(model.state_dict())
    assert_same(convert(model, "relu", example_input=inputs), oracle, inputs)
    assert_same(convert(model, ours, example_input=inputs), model, inputs)


def test_a_language_model_generates_and_trains_under_checkpointing():
    model, oracle = gpt2("gelu_new").eval(), gpt2("relu").eval()
    oracle.load_state_dict(model.state_dict())
    converted = convert(model, "relu", example_input=TEXT)
    texts = [each.generate(IDS, max_new_tokens=5, do_sample=False) for each in (converted, oracle)]
    assert torch.equal(*texts)

    plain, saving = (convert(model, "everytime_triple", example_input=TEXT, seed=0) for _ in "ab")
    saving.gradient_checkpointing_enable()
    assert_same(saving, plain, TEXT | {"use_cache": False})


def test_a_converted_resnet_compiles_whole():
    model = convert(models.resnet18(), "once_triple", example_input=IMAGES).eval()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(IMAGES), model(IMAGES))
