"""What tokens cost: the Model's own price, else the list price of a model that is known by name."""

import contextlib
import functools
from collections.abc import Callable

from orchestrator.record.events import Usage
from orchestrator.spec.model import ModelSpec, Price

Pricing = Callable[[Usage], float]


def pricing(spec: ModelSpec) -> Pricing | None:
    if spec.price:
        return functools.partial(at_price, spec.price)
    return list_pricing(spec.model or "", spec.base_url)


def at_price(price: Price, usage: Usage) -> float:
    cached = price.input if price.cached_input is None else price.cached_input
    fresh = usage.input_tokens - usage.cached_tokens
    return (fresh * price.input + usage.cached_tokens * cached + usage.output_tokens * price.output) / 1e6


@functools.cache
def list_pricing(model: str, base_url: str) -> Pricing | None:
    import genai_prices

    def at_list_price(provider_url: str | None, usage: Usage) -> float:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens, cache_read_tokens=usage.cached_tokens, output_tokens=usage.output_tokens
        )
        return float(genai_prices.calc_price(tokens, model, provider_api_url=provider_url).total_price)

    for provider_url in (base_url, None):  # A gateway's address says nothing, but the model's name may.
        with contextlib.suppress(LookupError):
            at_list_price(provider_url, Usage())
            return functools.partial(at_list_price, provider_url)
    return None
