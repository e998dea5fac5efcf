"""What a model call costs, from MODEL_PRICE or from the prices that genai-prices ships with.

The library fetches newer prices only through its `UpdatePrices`, which is never used here.
"""

from contextlib import suppress
from datetime import UTC, datetime

from cloud_agents.lazy import require
from cloud_agents.llm.providers import Provider
from cloud_agents.settings.groups import ModelSettings

_MILLION = 1_000_000
# From the next day on, the library has what the Gemini API bills for the model that replaced it.
# Vertex AI still runs the model itself.
_PRICED_ON_VERTEX_AS_OF = {"gemini-2.5-pro": datetime(2026, 11, 30, tzinfo=UTC)}


class Prices:
    """Building it loads the library's data, and blocks."""

    def __init__(self, provider: Provider, settings: ModelSettings) -> None:
        self._fixed = settings.model_price or ((0.0, 0.0) if provider is Provider.SCRIPT else ())
        self._url = settings.openai_base_url if provider is Provider.OPENAI else None
        self._as_of = _PRICED_ON_VERTEX_AS_OF if provider is Provider.VERTEX else {}
        if not self._fixed:
            require("genai_prices.data")
            self.cost("gemini-2.5-pro", read=1)

    def cost(self, model: str, *, read: int, cached: int = 0, written: int = 0) -> float | None:
        """In US dollars, or None if unknown. `read` includes `cached`, and `written` thinking."""
        if self._fixed:
            per_read, per_written, per_cached = (*self._fixed, self._fixed[0])[:3]
            cost = (read - cached) * per_read + cached * per_cached + written * per_written
            return cost / _MILLION
        from genai_prices import Usage, calc_price

        usage = Usage(input_tokens=read, cache_read_tokens=cached, output_tokens=written)
        with suppress(LookupError):
            # The same model costs what its host charges, so an unknown server has no price.
            if self._url:
                return float(calc_price(usage, model, provider_api_url=self._url).total_price)
            name = model.rpartition("/")[2]
            when = next((day for old, day in self._as_of.items() if name.startswith(old)), None)
            price = calc_price(usage, name, provider_id="google", genai_request_timestamp=when)
            return float(price.total_price)
        return None
