"""What generation_config.json says about greedy decoding is followed, kept, or refused by name."""

import json
import shutil

import numpy as np
import pytest

import jaxplain as jx
from jaxplain.models.checkpoints.generation_file import FOLLOWED, REFUSED, WITHOUT_EFFECT
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.jobs.fingerprint import describe_config
from jaxplain.tasks.generation.decoding import generate
from tests.families import checkpoint, model
from tests.generation.writing import all_log_probabilities, writer

PROMPTS = [[5, 9, 5, 9, 30, 5], [17], [40, 41, 42]]
MOST = [14, 12, 9]


def with_settings(folder, settings, file="generation_config.json", family="llama"):
    shutil.copytree(checkpoint(family, "lm"), folder, dirs_exist_ok=True)
    before = json.loads((folder / file).read_text()) if (folder / file).exists() else {}
    (folder / file).write_text(json.dumps(before | settings))
    return folder


def written(folder):
    params = jx.load_model(folder)
    written = generate(Engine(params), [np.array(own) for own in PROMPTS], MOST, params.config.stop_ids)
    return [own.ids for own in written]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return written(with_settings(tmp_path_factory.mktemp("plain"), {}, family="gpt2"))


def test_no_token_repeats_under_an_ngram_size_of_one(tmp_path):
    responses = written(with_settings(tmp_path, {"no_repeat_ngram_size": 1}))
    ids = list(PROMPTS[0])
    for _ in range(MOST[0]):
        scores = all_log_probabilities(writer(), ids)[-1]
        scores[ids] = -np.inf
        ids.append(int(scores.argmax()))
    assert PROMPTS[0] + responses[0] == ids


# Each is made from what the model writes without it, so that it changes something.
SETTINGS = {
    "penalty": lambda plain: {"repetition_penalty": 3.0, "do_sample": True, "temperature": 0.5, "top_k": 2},
    "reward": lambda plain: {"repetition_penalty": 0.2},
    "ngrams": lambda plain: {"no_repeat_ngram_size": 2, "sequence_bias": [[[5], 50.0], [[9], 40.0]]},
    "longer ngrams": lambda plain: {"no_repeat_ngram_size": 3, "sequence_bias": [[[5], 50.0], [[9], 40.0]]},
    "length": lambda plain: {"eos_token_id": [3, 4], "sequence_bias": [[[4], 99.0]], "min_length": 5},
    "new tokens": lambda plain: {
        "eos_token_id": 4,
        "sequence_bias": [[[4], 99.0]],
        "min_new_tokens": 2,
        "min_length": 9,
    },
    "suppressed": lambda plain: {
        "suppress_tokens": [plain[0][1], 9999],
        "begin_suppress_tokens": [plain[2][0]],
    },
    "bad words": lambda plain: {
        "bad_words_ids": [plain[0][:1], [17, *plain[1][:2]], [8, 40, 41, 42, plain[2][0]], [plain[2][3]]],
        "eos_token_id": plain[2][3],
    },
    "bias": lambda plain: {
        "sequence_bias": [[[41, 42, 7], 30.0], [[7, 8], 30.0], [[5], 4.0]],
        "repetition_penalty": 1.3,
    },
    "forced": lambda plain: {
        "forced_bos_token_id": plain[1][0],
        "forced_eos_token_id": [8, 6],
        "begin_suppress_tokens": plain[1][:2],
    },
}


@pytest.mark.peer
@pytest.mark.parametrize(
    ("name", "file"), [*((name, "generation_config.json") for name in SETTINGS), ("penalty", "config.json")]
)
def test_the_response_is_that_of_transformers(name, file, plain, tmp_path):
    torch, hf = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = with_settings(tmp_path / "model", SETTINGS[name](plain), file, "gpt2")
    jx.save_model(jx.load_model(folder), tmp_path / "saved")
    responses = written(folder)
    assert responses != plain
    for source in (folder, tmp_path / "saved"):
        peer = hf.AutoModelForCausalLM.from_pretrained(source)
        stops = np.ravel(peer.generation_config.eos_token_id)
        for prompt, most, response in zip(PROMPTS, MOST, responses, strict=True):
            ids = torch.tensor([prompt])
            whole = peer.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=most, do_sample=False
            )
            assert response == [own for own in whole[0, len(prompt) :].tolist() if own not in stops]


@pytest.mark.peer
def test_every_setting_of_transformers_is_accounted_for():
    known = vars(pytest.importorskip("transformers").GenerationConfig())
    settings = {name for name in known if not name.startswith(("_", "transformers_"))}
    assert settings <= {*FOLLOWED, *REFUSED, *WITHOUT_EFFECT}


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4},
        {"stop_strings": ["."]},
        {"cache_implementation": "quantized"},
        {"repetition_penalty": "high"},
        {"bad_words_ids": [[9999]]},
    ],
)
def test_another_setting_is_refused_only_when_a_response_must_be_written(settings, tmp_path):
    explainer = jx.Explainer(with_settings(tmp_path, settings))
    with pytest.raises(jx.JaxplainError, match=f"{next(iter(settings))}=.*responses="):
        explainer.explain("who is bad", "random")
    (result,) = explainer.explain("who is bad", "random", responses="the plot")
    assert result.response == "the plot"


def test_settings_without_effect_leave_the_fingerprint_of_saved_runs(tmp_path):
    settings = {"do_sample": True, "top_p": 0.9, "num_beams": 1, "repetition_penalty": 1.0, "min_length": 0}
    settings["eos_token_id"] = model("llama", "lm").config.stop_ids
    described = describe_config(jx.load_model(with_settings(tmp_path, settings)).config)
    assert "decoding" not in described and described == describe_config(model("llama", "lm").config)


def test_saving_keeps_every_setting(tmp_path):
    settings = {"repetition_penalty": 3.0, "num_beams": 2, "top_p": 0.9, "eos_token_id": [3, 4]}
    params = jx.load_model(with_settings(tmp_path / "model", settings))
    jx.save_model(params, saved := tmp_path / "saved")
    assert json.loads((saved / "generation_config.json").read_text()) == settings
    assert jx.load_model(saved).config.decoding == params.config.decoding
    assert "repetition_penalty" not in (saved / "config.json").read_text()
