"""What an attempt costs at one upstream."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from msgspec.structs import replace

from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.cost import Cost
from tailrace.billing.prices.price_list import Prices
from tailrace.billing.prices.tariff import Tariff
from tailrace.platforms.model_ids import api_name
from tailrace.platforms.upstream import Upstream


@dataclass(frozen=True)
class UpstreamPricing:
    prices: Prices
    upstream: Upstream | None = None
    multiplier: Decimal = Decimal(1)

    def cost_of(self, billable: Billable, requested_model: str) -> Cost:
        upstream, message = self.upstream, billable.message
        if upstream and (upstream.platform.cloud or upstream.models):
            usage = message.usage
            if usage and usage.iterations:
                named = [
                    replace(one, model=one.model and self._listed(upstream, one.model, requested_model))
                    for one in usage.iterations
                ]
                usage = replace(usage, iterations=named)
            model = self._listed(upstream, message.model, requested_model)
            billable = replace(billable, message=replace(message, model=model, usage=usage))
        return self._tariffs[bool(upstream and upstream.is_regional(requested_model))].cost_of(billable)

    @cached_property
    def _tariffs(self) -> dict[bool, Tariff]:
        return {regional: Tariff(self.prices, regional, self.multiplier) for regional in (False, True)}

    def _listed(self, upstream: Upstream, model: str, requested_model: str) -> str:
        """An upstream may answer with its own name for a model, such as that of a deployment."""
        names = [model, api_name(model), *([requested_model] if model == upstream.model_id(requested_model) else [])]
        return next((name for name in names if name in self.prices.models), model)
