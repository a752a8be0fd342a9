"""What an attempt costs at one upstream."""

from dataclasses import dataclass
from decimal import Decimal

from msgspec.structs import replace

from tailrace.platforms.model_ids import api_name
from tailrace.platforms.upstream import Upstream
from tailrace.prices.billable import Billable
from tailrace.prices.cost import Cost
from tailrace.prices.price_list import Prices
from tailrace.prices.tariff import Tariff


@dataclass(frozen=True)
class Billing:
    prices: Prices
    upstream: Upstream | None = None
    multiplier: Decimal = Decimal(1)

    def cost_of(self, billable: Billable, requested_model: str) -> Cost:
        upstream, model = self.upstream, billable.message.model
        # An upstream may answer with its own name for the model, such as that of a deployment.
        if (
            upstream
            and model not in self.prices.models
            and model in (requested_model, upstream.model_id(requested_model))
        ):
            name = api_name(requested_model) if upstream.route.cloud else requested_model
            if name in self.prices.models:
                billable = replace(billable, message=replace(billable.message, model=name))
        regional = bool(upstream and upstream.is_regional(requested_model))
        return Tariff(self.prices, regional, self.multiplier).cost_of(billable)
