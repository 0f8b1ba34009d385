"""Writes the synthetic tables houses.csv and new-houses.csv to this file's directory."""

from pathlib import Path

import numpy as np
import polars as pl

DISTRICT_PREMIUMS = {"centre": 60_000, "harbour": 35_000, "hills": 15_000, "outskirts": 0}


def generate_houses(row_count: int, first_id: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    area = np.clip(rng.lognormal(np.log(110), 0.33, row_count), 40, 260).round()
    bedrooms = np.clip(area / 40 + rng.normal(0.3, 0.7, row_count), 1, 6).round()
    age = rng.integers(0, 81, row_count)
    district = rng.choice(list(DISTRICT_PREMIUMS), row_count)
    premium = np.array([DISTRICT_PREMIUMS[name] for name in district])
    price = 160_000 + 1_900 * area + 8_000 * bedrooms - 6_000 * age + 60 * age**2 + premium
    price += rng.normal(0, 18_000, row_count)
    return pl.DataFrame(
        {
            "id": [f"H{number:03}" for number in range(first_id, first_id + row_count)],
            "area": area.astype(int),
            "bedrooms": bedrooms.astype(int),
            "age": age,
            "district": district,
            "price": price.round(-2).astype(int),
        }
    )


if __name__ == "__main__":
    directory = Path(__file__).parent
    generate_houses(200, first_id=1, seed=1).write_csv(directory / "houses.csv")
    generate_houses(5, first_id=201, seed=3).drop("price").write_csv(directory / "new-houses.csv")
