"""Choose a demo's model from its command line."""

import argparse
import os
from collections.abc import Sequence

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from loopsight.testing import ScriptedChatModel
from loopsight.testing.scripted import Reply


def choose_model(description: str | None, script: Sequence[Reply]) -> BaseChatModel:
    """The model that `--model` and `--base-url` name, or else one that plays `script`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", help="a real model, such as openai:gpt-5-mini or ollama:qwen3")
    parser.add_argument("--base-url", help="an OpenAI-compatible server, such as a local one")
    options = parser.parse_args()
    if options.model is None:
        if options.base_url:
            parser.error("--base-url needs --model")
        return ScriptedChatModel(script)
    try:
        return _connect(options.model, options.base_url)
    except Exception as error:  # Each provider has its own errors for a missing key or package.
        parser.error(f"cannot use {options.model}: {error}")


def _connect(name: str, base_url: str | None) -> BaseChatModel:
    if base_url is None:
        return init_chat_model(name)
    if name.startswith(("anthropic:", "groq:", "ollama:")):
        return init_chat_model(name, base_url=base_url)
    key = os.environ.get("OPENAI_API_KEY", "none") if name.startswith("openai:") else "none"
    return init_chat_model(f"openai:{name.removeprefix('openai:')}", base_url=base_url, api_key=key)
