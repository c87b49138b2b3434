"""Azure's retail prices API, with made-up prices. As there, most of a size's items are not its price for Linux."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from nodetide.sim.compute.arm import ArmError
from nodetide.sim.compute.catalogue import SKUS

# Azure's pages hold 1,000. These are short, so that every lookup has to follow them.
_PAGE = 5
_PER_CORE = 0.048
_RATES = {"USD": 1.0, "EUR": 0.9, "GBP": 0.8}
_FIELDS = {
    "serviceName": "serviceName",
    "armRegionName": "armRegionName",
    "armSkuName": "armSkuName",
    "priceType": "type",
}

router = APIRouter()


@router.get("/api/retail/prices")
async def retail_prices(
    request: Request,
    condition: Annotated[str, Query(alias="$filter")] = "",
    skip: Annotated[int, Query(alias="$skip")] = 0,
    quoted_currency: Annotated[str, Query(alias="currencyCode")] = "USD",
) -> dict[str, Any]:
    terms = [re.fullmatch(r"(\w+) eq '([^']*)'", term) for term in condition.split(" and ") if term]
    currency = quoted_currency.strip("'")
    if not all(term and term[1] in _FIELDS for term in terms) or currency not in _RATES:
        raise ArmError(400, "BadRequest", "The filter or the currency is not valid.")
    wanted = {_FIELDS[term[1]]: term[2] for term in terms if term}
    found = [item for item in _items(wanted.get("armRegionName", "westeurope"), currency) if item | wanted == item]
    more = str(request.url.include_query_params(**{"$skip": skip + _PAGE})) if skip + _PAGE < len(found) else None
    page = found[skip : skip + _PAGE]
    return {"BillingCurrency": currency, "Items": page, "NextPageLink": more, "Count": len(page)}


def _items(region: str, currency: str) -> Iterator[dict[str, Any]]:
    for size in SKUS.values():
        sku, linux = size.name.removeprefix("Standard_").replace("_", " "), "Virtual Machines Stand-in Series"
        for product, suffix, kind, factor, since in (
            (f"{linux} Windows", "", "Consumption", 1.9, 2021),
            (f"{linux} Windows", " Spot", "Consumption", 0.4, 2021),
            (f"{linux} Windows", "", "DevTestConsumption", 1.1, 2021),
            ("Stand-in Series CloudServices", "", "Consumption", 1.9, 2026),
            (linux, " Low Priority", "Consumption", 0.15, 2021),
            (linux, "", "Reservation", 5000, 2021),
            (linux, " Spot", "Consumption", 0.3, 2199),
            (linux, " Spot", "Consumption", 0.25, 2025),
            (linux, " Spot", "Consumption", 0.2, 2026),
            (linux, "", "Consumption", 1, 2021),
        ):
            price = round(size.vcpus * _PER_CORE * factor * _RATES[currency], 6)
            yield {
                "currencyCode": currency,
                "retailPrice": price,
                "unitPrice": price,
                "armRegionName": region,
                "effectiveStartDate": f"{since}-01-01T00:00:00Z",
                "meterName": sku + suffix,
                "productName": product,
                "skuName": sku + suffix,
                "serviceName": "Virtual Machines",
                "unitOfMeasure": "1 Hour",
                "type": kind,
                "isPrimaryMeterRegion": True,
                "armSkuName": size.name,
            }
