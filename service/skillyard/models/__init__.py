"""Language models, embedders and the reranker. Each is imported only when it is opened."""

from skillyard.core.errors import SettingsError
from skillyard.core.models import Embedder, Model, Reranker
from skillyard.models.settings import EmbeddingSettings, ModelSettings

__all__ = ["EmbeddingSettings", "ModelSettings", "open_embedder", "open_model", "open_reranker"]


def open_model(name: str, settings: ModelSettings) -> Model:
    """Call it in the running loop. It returns at once; the embedded model goes on loading in the background."""
    model = _open_provider(name, settings)
    if settings.text_mode:
        from skillyard.models.text_mode import TextModeModel

        return TextModeModel(model)
    return model


def _open_provider(name: str, settings: ModelSettings) -> Model:
    provider, _, model = settings.spec.partition(":")
    if provider in ("openai", "responses") and model:
        from skillyard.models.openai import open_openai

        return open_openai(name, settings)
    if provider == "anthropic" and model:
        from skillyard.models.anthropic import open_anthropic

        return open_anthropic(name, settings)
    if provider == "local":
        from skillyard.models.local.model import LocalModel

        return LocalModel(name, settings)
    raise SettingsError(
        f"{settings.spec!r} is not a model. Write openai:MODEL (also for any compatible server, with its url), "
        "responses:MODEL, anthropic:MODEL, local, local:PATH.gguf or local:OWNER/REPO/FILE.gguf."
    )


def open_embedder(settings: EmbeddingSettings) -> Embedder:
    """Nothing is downloaded, loaded or connected to until the first text is embedded."""
    provider, _, model = settings.spec.partition(":")
    if settings.spec == "local":
        from skillyard.models.local.encoders import LocalEmbedder

        return LocalEmbedder()
    if provider == "openai" and model:
        from skillyard.models.embeddings import OpenAIEmbedder

        return OpenAIEmbedder(settings)
    raise SettingsError(f"{settings.spec!r} is not an embedding model. Write local or openai:MODEL.")


def open_reranker() -> Reranker:
    """Nothing is downloaded or loaded until the first texts are scored."""
    from skillyard.models.local.encoders import LocalReranker

    return LocalReranker()
