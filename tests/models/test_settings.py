import subprocess
import sys

import pytest

from skillyard.core.errors import SettingsError
from skillyard.models import EmbeddingSettings, ModelSettings, open_embedder, open_model, open_reranker

URL = "http://127.0.0.1/v1"


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (ModelSettings("gpt-4o"), "openai:MODEL"),
        (ModelSettings("openai:"), "openai:MODEL"),
        (ModelSettings("openai:m"), "OPENAI_API_KEY"),
        (ModelSettings("anthropic:m"), "ANTHROPIC_API_KEY"),
        (ModelSettings("openai:m", url=URL, api_key_env="UNSET_KEY"), "UNSET_KEY"),
        (ModelSettings("openai:m", api_key_env="sk-pasted"), "name of an environment variable"),
        (ModelSettings("openai:m", url="localhost:11434"), "HTTP address"),
        (ModelSettings("openai:m", url="http://localhost:port/v1"), "HTTP address"),
        (ModelSettings("openai:m", url=URL, window=100, reply_tokens=100), "no room"),
        (ModelSettings("openai:m", url=URL, headers={"a b": "c"}), "name that HTTP"),
        (ModelSettings("openai:m", url=URL, headers={"a": "pasted\nb: c"}), "one line"),
        (ModelSettings("local", url=URL), "takes no url"),
        (ModelSettings("local:granite"), "GGUF"),
        (ModelSettings("local:missing.gguf"), "no file"),
        (ModelSettings("local:./some/folder/missing.gguf"), "no file"),
    ],
)
def test_bad_settings_say_what_to_do(settings, advice):
    with pytest.raises(SettingsError, match=advice) as caught:
        open_model("main", settings)
    assert "pasted" not in caught.value.message


def test_a_key_that_cannot_be_a_header_is_refused_unseen(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-one\nsk-two")
    with pytest.raises(SettingsError, match="Copy the key again") as caught:
        open_model("main", ModelSettings("openai:m"))
    assert "sk-" not in caught.value.message


def test_the_window_keeps_room_for_the_reply():
    model = open_model("main", ModelSettings("openai:qwen3:8b", url=URL, window=4096, max_tools=3))
    assert (model.name, model.provider, model.prompt_window, model.max_tools) == ("main", "openai", 3072, 3)


@pytest.mark.parametrize(
    "opening",
    [lambda: open_model("m", ModelSettings("local")), lambda: open_embedder(EmbeddingSettings()), open_reranker],
)
def test_a_missing_extra_is_named(monkeypatch, opening):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(SettingsError, match=r"\.\[local\]"):
        opening()


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, skillyard.models; print(*{'httpx', 'numpy', 'huggingface_hub'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
