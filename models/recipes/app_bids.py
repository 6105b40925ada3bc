"""A business rule: rank offers by click probability times bid, with the demo model.

rawserve serve --setup models.recipes.app_bids:setup
curl localhost:8000/offers --json '{"user": {"country": "DE"}, "offers": [{"id": "a", "price": 5, "bid": 0.1}]}'
"""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field


class Offer(BaseModel):
    id: str
    price: float
    bid: float = Field(ge=0, allow_inf_nan=False)


class Auction(BaseModel):
    user: dict[str, Any]
    offers: list[Offer]
    slots: int = Field(3, ge=1)


def setup(app: FastAPI) -> None:
    @app.post("/offers")
    async def best_offers(auction: Auction) -> dict[str, Any]:
        reply = await app.state.service.answer({"price": [offer.price for offer in auction.offers]}, auction.user)
        scored = zip(auction.offers, reply["predictions"], strict=True)
        values = [{"id": offer.id, "value": click * offer.bid} for offer, click in scored]
        values.sort(key=lambda offer: offer["value"], reverse=True)
        return {"offers": values[: auction.slots], "version": reply["version"]}
