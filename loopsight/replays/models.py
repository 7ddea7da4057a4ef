"""Open the chat model that the user names. Nothing here reads a record."""

from urllib.parse import urlsplit

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from loopsight.masking import Masker
from loopsight.replays.variants import ReplayError


def open_model(name: str, base_url: str | None = None) -> BaseChatModel:
    """`provider:model`, as `init_chat_model` takes it, or a bare name and a server's URL."""
    if not name.strip():
        raise ReplayError("The model's name is empty.")
    if base_url is not None:
        _check_url(base_url)
    try:
        return init_chat_model(name) if base_url is None else _open_at(name, base_url)
    except ReplayError:
        raise
    except Exception as error:  # Each provider has its own exception for a missing key.
        raise ReplayError(f"Cannot open the model {name}: {Masker().text(str(error))}") from error


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_http = False
    if not is_http:
        raise ReplayError(
            f"The base URL must look like http://localhost:8000/v1, not {Masker().text(url)!r}."
        )


def _open_at(name: str, base_url: str) -> BaseChatModel:
    provider, _, rest = name.partition(":")
    if rest:
        try:
            model: BaseChatModel = init_chat_model(rest, model_provider=provider, base_url=base_url)
        except ValueError as error:
            # Local models have colons in their names too, as in "qwen3:8b".
            if not str(error).startswith("Unsupported"):
                raise
        else:
            if not _takes_base_url(model):  # It would quietly call its provider instead.
                raise ReplayError(
                    f"The {provider} client takes no base URL. Configure the model in Python, "
                    "and pass it to loopsight.replay()."
                )
            return model
    # The stand-in key keeps $OPENAI_API_KEY from going to a server that is not OpenAI's.
    return init_chat_model(
        name, model_provider="openai", base_url=base_url, api_key="unused", use_responses_api=False
    )


def _takes_base_url(model: BaseChatModel) -> bool:
    return any(
        "base_url" in (name, field.alias, *getattr(field.validation_alias, "choices", ()))
        for name, field in type(model).model_fields.items()
    )
