"""The SQL gives what `predict` gives, in DuckDB and SQLite. The other dialects are parsed."""

import contextlib
import datetime
import sqlite3

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot
from numpy.testing import assert_allclose

import leastwise as lw
from tests.support.datasets import create_table, insert_missing_values

LEVELS = ["it's", 'say "x"', "back\\slash", "'); DROP TABLE data; --", "北区", "two\nlines", "{0}%s"]
NUMBER_NAME, CATEGORY_NAME = 'a "b" {0}; --', "面积`?"


def create_sql_table(row_count=140, seed=0):
    frame, row_index = create_table(row_count, seed), pl.int_range(pl.len())
    return frame.with_columns(
        pl.col("x").alias(NUMBER_NAME),
        pl.Series(CATEGORY_NAME, np.resize(LEVELS, row_count)),
        big=(pl.col("z") * 2e8).cast(pl.Int32),
        t=1_700_000_000 + (pl.col("z") * 100).cast(pl.Int64),
        total=pl.col("x") + pl.col("z"),
        flag=pl.col("h") == "v",
        code=(row_index % 3) / 10 - 0.1,
        day=pl.lit(datetime.date(1969, 12, 1)) + pl.duration(days=pl.col("k") * 3),
        moment=pl.lit(datetime.datetime(2024, 3, 1)) + pl.duration(milliseconds=row_index * 987_654_250),
        month=pl.date(2024, 1 + row_index % 3, 1),
    )


CASES = {
    "intercept": ("y ~ 1", {}),
    "no intercept": ("y ~ 0 + g + x:g", {}),
    "large integers": ("y ~ poly(big, 4) + big:k + I(big * big / k^0) + I(k / (k + 2))", {}),
    "unix time": ("y ~ poly(t, 3)", {}),
    "names": (f"y ~ `{NUMBER_NAME}` * `{CATEGORY_NAME.replace('`', '``')}`", {}),
    "interactions": ("y ~ g * h * x + z", {}),
    "dependent": ("y ~ x + z + total + g", {}),
    "dates": ("y ~ day + poly(moment, 2)", {}),
    "booleans": ("y ~ flag * x", {}),
    "non-text categories": ("y ~ C(k) + C(code) + C(flag)", {}),
    "date categories": ("y ~ C(month) + C(abs(code))", {}),
    "functions": ("log(z) ~ sqrt(w) + log(w) + log2(big) + log10(k + 1) + log1p(w) + exp(-x) + abs(x)", {}),
    "more functions": ("y ~ sin(x) + cos(x) + z^-1 + w^0.5 + I(2^x) + I(-x - -z)", {}),
    "imputed": ("y ~ x * g + log(z) + flag + day + C(code)", {"missing": "impute"}),
    "ridge": ("y ~ x + g", {"ridge": 1}),
    "groups": ("y ~ x + h", {"by": "k"}),
    "text groups": ("y ~ x", {"by": CATEGORY_NAME}),
    "boolean groups": ("y ~ x", {"by": "flag"}),
    "targets": ("cbind(y, y2) ~ x + g", {}),
}


def fit_case(name):
    """Return the model of case `name`, and rows with missing values, an unseen level and a violated relation."""
    formula, options = CASES[name]
    model = lw.fit(formula, insert_missing_values(create_sql_table(), x=15, g=16, flag=17, day=18, code=19), **options)
    row_index = pl.int_range(pl.len())
    new_rows = insert_missing_values(
        create_sql_table(60, seed=1), x=7, g=8, z=9, flag=10, day=11, code=12, k=13
    ).with_columns(
        g=pl.when(row_index == 3).then(pl.lit("unseen")).otherwise("g"), total=pl.col("total") + (row_index == 4)
    )
    return model, new_rows


def query_duckdb(query, frame):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("data", frame.to_arrow())
        return pl.DataFrame(database.sql(query))


def query_sqlite(query, frame):
    frame = frame.with_columns(pl.col(pl.Date, pl.Datetime).cast(pl.String))
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in frame.columns)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE data ({names})")
        database.executemany(f"INSERT INTO data VALUES ({', '.join('?' * frame.width)})", frame.rows())
        result = database.execute(query)
        names = [column[0] for column in result.description]
        return pl.DataFrame(result.fetchall(), names, orient="row", infer_schema_length=None)


ENGINES = {"duckdb": query_duckdb, "sqlite": query_sqlite}


def assert_sql_matches_predict(model, new_rows, dialect):
    result, expected = ENGINES[dialect](model.to_sql(dialect), new_rows), model.predict(new_rows, unseen="missing")
    assert result.columns[: new_rows.width] == new_rows.columns
    assert result.columns[-1].startswith("prediction")
    assert np.isfinite(expected).any()
    actual = result[:, new_rows.width :].cast(pl.Float64)
    assert actual.null_count().sum_horizontal().item() == np.isnan(expected).sum()
    assert_allclose(actual.to_numpy().reshape(expected.shape), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("dialect", ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_to_sql_matches_predict(name, dialect):
    assert_sql_matches_predict(*fit_case(name), dialect)


@pytest.mark.parametrize("dialect", ["postgres", "spark"])
def test_to_sql_other_dialects_parse_with_names_and_levels_intact(dialect):
    for name in CASES:
        (query,) = sqlglot.parse(fit_case(name)[0].to_sql(dialect, table="shop.my sales"), dialect)
        assert query.selects[-1].alias.startswith("prediction")
        assert [part.name for part in query.find(sqlglot.exp.Table).parts] == ["shop", "my sales"]
        if name == "names":
            assert {node.name for node in query.find_all(sqlglot.exp.Column)} == {"*", NUMBER_NAME, CATEGORY_NAME}
            assert {node.name for node in query.find_all(sqlglot.exp.Literal) if node.is_string} == set(LEVELS)


@pytest.mark.parametrize("dialect", ENGINES)
def test_to_sql_1500_terms_matches_predict(dialect):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1700, 1500))
    new_rows = pl.DataFrame(X[:3], [f"x{index + 1}" for index in range(1500)])
    assert_sql_matches_predict(lw.fit(X, X.sum(axis=1) + rng.normal(size=1700) * 30, ridge=1000), new_rows, dialect)


@pytest.mark.parametrize("dialect", ENGINES)
def test_to_sql_value_outside_domain_is_null(dialect):
    model = lw.fit("y ~ log(z) + sqrt(w) + I(1 / x)", create_sql_table())
    new_rows = pl.DataFrame({"z": [0, 1, 1, 1], "w": [1, -1, 1, 1], "x": [1, 1, 0, 1]})
    assert ENGINES[dialect](model.to_sql(dialect), new_rows)["prediction"].is_null().to_list() == [True] * 3 + [False]


def test_to_sql_nan_and_empty_string_are_missing():
    model, new_rows = fit_case("imputed")
    assert_sql_matches_predict(model, new_rows.with_columns(pl.col("x").fill_null(np.nan)), "duckdb")
    text_rows = pl.DataFrame({"x": ["", "2.5"]})
    model = lw.fit("y ~ x", create_sql_table())
    assert query_sqlite(model.to_sql("sqlite"), text_rows)["prediction"].to_list() == [
        None,
        pytest.approx(model.predict([2.5])[0]),
    ]


def test_to_sql_is_independent_of_session_time_zone():
    frame = create_sql_table().select("y", pl.col("moment").dt.replace_time_zone("UTC"))
    model = lw.fit("y ~ moment", frame)
    query = f"SET TimeZone = 'Asia/Tokyo'; SELECT prediction FROM ({model.to_sql('duckdb')})"
    assert_allclose(query_duckdb(query, frame)["prediction"], model.predict(frame), rtol=1e-10)


def test_export_command_matches_predict(run_cli, tmp_path):
    model, new_rows = fit_case("dependent")
    model.save(tmp_path / "m.json", moments=False)
    query = run_cli("export", tmp_path / "m.json", "--sql", "duckdb", "--table", "data").stdout
    assert_allclose(query_duckdb(query, new_rows)["prediction"].to_numpy(), model.predict(new_rows, unseen="missing"))


@pytest.mark.parametrize(("dialect", "table_name"), [("oracle", "data"), ("duckdb", ""), ("duckdb", "shop.")])
def test_to_sql_invalid_dialect_or_table_raises(dialect, table_name):
    with pytest.raises(lw.OptionError):
        fit_case("intercept")[0].to_sql(dialect, table=table_name)


@pytest.mark.parametrize("dialect", ENGINES)
@pytest.mark.parametrize(
    "target", ["log(z)", "log2(z)", "log10(z)", "log1p(z)", "sqrt(z)", "exp(z / 9)", "I(-log(z * 2 + 1) - 3)"]
)
def test_to_sql_original_scale_matches_predict(target, dialect):
    frame = create_sql_table().with_columns(x=pl.col("z").sqrt())
    model, new_rows = lw.fit(f"{target} ~ poly(x, 8)", frame), insert_missing_values(frame, x=7)
    actual = ENGINES[dialect](model.to_sql(dialect, target_scale="original"), new_rows)["prediction"].to_numpy()
    assert_allclose(actual, model.predict(new_rows, target_scale="original"), rtol=1e-9)
    assert_allclose(actual[np.isfinite(actual)], new_rows.drop_nulls("x")["z"], rtol=1e-2)
