"""Cuts models.tsv, the catalogue that is built into Kiroku, from LiteLLM's table of models.

    pip download --no-deps litellm
    python3 engine/config/catalogue/cut.py litellm-*.whl

It also writes the source's licence to LICENSE beside it.
"""

import argparse
import json
import re
import zipfile
from pathlib import Path
from typing import Any

TABLE = "litellm/model_prices_and_context_window_backup.json"

# As LiteLLM names them. src/config/catalogue.rs has the host of each.
PROVIDERS = (
    "anthropic",
    "cerebras",
    "deepseek",
    "gemini",
    "groq",
    "mistral",
    "moonshot",
    "openai",
    "openrouter",
    "together_ai",
    "xai",
)

RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}

TIER = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")

Entry = dict[str, Any]


def rates(entry: Entry, suffix: str = "") -> dict[str, float]:
    """The prices of a million tokens. The source has those of one."""
    given = {ours: entry.get(theirs + suffix) for ours, theirs in RATES.items()}
    return {name: round(rate * 1e6, 6) for name, rate in given.items() if rate is not None}


def price(entry: Entry) -> Entry | None:
    base = rates(entry)
    # The source also writes 0 where it knows no price.
    if not (base.get("input") and base.get("output")):
        return None
    sizes = sorted(int(found[1]) for key in entry if (found := TIER.fullmatch(key)))
    tiers = [
        {"above": size * 1000, "output": base["output"]} | rates(entry, f"_above_{size}k_tokens") for size in sizes
    ]
    return {**base, "tiers": tiers} if tiers else base


def info(entry: Entry) -> Entry:
    """In the form of `ModelInfo`."""
    fields = {
        "context_window": entry.get("max_input_tokens"),
        "max_output": entry.get("max_output_tokens"),
        "vision": entry.get("supports_vision"),
        "price": price(entry),
        "ends": entry.get("deprecation_date"),
    }
    return {name: value for name, value in fields.items() if value is not None}


def rows(table: dict[str, Entry]) -> dict[str, Entry]:
    """The models that can call tools, by `provider/id`."""
    kept = {}
    # A key with its provider's prefix is the longer, and wins over one without.
    for key, entry in sorted(table.items(), key=lambda item: len(item[0])):
        provider = entry.get("litellm_provider")
        is_chat = entry.get("mode") in ("chat", "responses") and entry.get("supports_function_calling")
        if provider in PROVIDERS and is_chat and not key.startswith("ft:"):
            kept[f"{provider}/{key.removeprefix(f'{provider}/')}"] = info(entry)
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description="Cut the model catalogue from LiteLLM's table.")
    parser.add_argument("wheel", type=Path, help="a wheel of the Python package litellm")
    with zipfile.ZipFile(parser.parse_args().wheel) as wheel:
        table = json.loads(wheel.read(TABLE))
        licence_path = next(name for name in wheel.namelist() if name.endswith(".dist-info/licenses/LICENSE"))
        licence = wheel.read(licence_path).decode()
    release = licence_path.split(".dist-info")[0]
    credit = f"Cut by cut.py from {release} (https://github.com/BerriAI/litellm), Copyright (c) Berri AI, MIT License"
    lines = [f"{name}\t{json.dumps(row, separators=(',', ':'))}" for name, row in sorted(rows(table).items())]
    here = Path(__file__).parent
    (here / "models.tsv").write_text("\n".join([f"# {credit}", *lines, ""]))
    (here / "LICENSE").write_text(f"models.tsv is cut from {TABLE} of {release}, under this licence.\n\n{licence}")
    print(f"{len(lines)} models from {release}")


if __name__ == "__main__":
    main()
