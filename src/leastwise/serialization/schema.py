"""Format 2 of the model file. These types are independent of the run-time ones, which may be renamed freely.

Any change here changes the format. After a release, that needs a new version and a migration.
"""

from typing import Any, Literal

from msgspec import Struct

FORMAT_NAME, FORMAT_VERSION = "leastwise-model", 2

ColumnKind = Literal["number", "boolean", "date", "text", "other"]


class Header(Struct):
    """What every format has."""

    format: str = ""
    version: int = 0


class File(Header):
    checksum: str = ""
    model: Any = None


class Array(Struct, omit_defaults=True):
    """Either `values`, with null for NaN, or the little-endian bytes in row-major order."""

    shape: tuple[int, ...]
    type: Literal["float64", "int64"] = "float64"
    values: list[float | None] | None = None
    base64: str | None = None


class Note(Struct):
    code: str
    template: str
    values: dict[str, "str | int | float | Note | list[str | Note] | None"]


class Name(Struct, tag="column"):
    name: str


class Number(Struct, tag="number"):
    value: float


class Call(Struct, tag="call"):
    function: Literal["sqrt", "log", "log2", "log10", "log1p", "exp", "abs", "sin", "cos", "negative", "missing"]
    argument: "Expression"


class Operation(Struct, tag="operation"):
    operator: Literal["+", "-", "*", "/", "^"]
    left: "Expression"
    right: "Expression"


Expression = Name | Number | Call | Operation


class Power(Struct, tag="power"):
    variable: Expression
    exponent: int


class Category(Struct, tag="category"):
    variable: Expression
    reference: str | None
    level_order: tuple[str, ...]
    is_numeric: bool


class ParseOptions(Struct):
    na: tuple[str, ...]
    has_decimal_commas: bool


class ModelSpec(Struct):
    targets: tuple[Expression, ...]
    terms: tuple[tuple[Power | Category, ...], ...]
    has_intercept: bool
    inputs: tuple[tuple[str, ColumnKind], ...]
    weights_column: str | None
    cluster_column: str | None
    group_key: Category | None
    group_kind: ColumnKind
    imputed_means: tuple[tuple[str, float], ...] | None
    parse_options: ParseOptions


class GradientDescent(Struct):
    alpha: float | None
    scale: Literal["std", "sample-std", "range", "none"]
    start: Literal["zero", "random"] | tuple[float, ...]
    seed: int | None
    max_iter: int | None
    tol: float | None
    min_decrease: float | None


class Options(Struct):
    singular: Literal["drop", "pinv", "pinv-slopes", "error"]
    missing: Literal["drop", "error", "impute"]
    solver: Literal["auto", "normal", "descent", "cg"]
    iteration: GradientDescent
    se: Literal["classical", "hc0", "hc1", "hc2", "hc3"]
    ridge: float
    positive: bool
    feature_error: float


class DroppedRowCounts(Struct):
    missing: int
    zero_weight: int
    missing_by_column: tuple[tuple[str, int], ...]


class Fingerprint(Struct):
    path: str
    digest: str


class Provenance(Struct):
    dropped_rows: DroppedRowCounts
    notes: tuple[Note, ...]
    files: tuple[Fingerprint, ...]


class Origin(Struct):
    shifts: Array
    scales: Array
    weight_scale: float


class Ranges(Struct):
    minimum: Array
    maximum: Array
    products: dict[str, tuple[float, float]] | None


class MomentErrors(Struct):
    sums: Array
    relative: float
    inputs: Array


class Moments(Struct):
    origin: Origin
    sums: list[list[Array]]  # for each pair of families: the high part and, if extended, the low part
    row_count: Array
    log_weight_sum: Array
    ranges: Ranges
    errors: MomentErrors


class Estimates(Struct):
    coef: Array
    std_err: Array
    vif: Array
    sd_ratio: Array


class Totals(Struct):
    row_count: Array
    weight_sum: Array
    log_weight_sum: Array
    rank: Array
    df_residual: Array
    residual_norm: Array
    total_norm: Array
    digits: Array
    status: Array


class EstimabilityConstraints(Struct):
    vectors: Array
    tolerances: Array
    groups: Array


class Predictor(Struct):
    origin: Origin
    levels: tuple[tuple[str, ...], ...]
    coefficients: Array
    offset: Array
    minimum: Array
    maximum: Array
    constraints: EstimabilityConstraints | None


class DescentHistory(Struct):
    alpha: float
    max_stable_alpha: float
    iterations: int
    converged: bool
    means: list[float]
    scales: list[float]
    theta_scaled: list[float]
    costs: list[float]
    steps: list[int] | None


class CovarianceFactor(Struct):
    terms: Array
    feature_columns: Array


class RobustCovariance(Struct):
    f_statistic: float | None
    cluster_count: int | None
    factor: CovarianceFactor | None


class TermTest(Struct):
    term: str
    df: int
    f_statistic: float | None


class Target(Struct):
    estimates: Estimates
    totals: Totals
    predictor: Predictor
    dropped_terms: dict[str, str]
    notes: tuple[Note, ...]
    descent: DescentHistory | None
    robust: RobustCovariance | None
    term_tests: tuple[TermTest, ...]


class Model(Struct):
    formula: str  # for people; `spec` is what is loaded
    terms: tuple[str, ...]
    solver: Literal["normal", "descent", "cg"]
    targets: list[Target]
    group_keys: list[str] | None
    provenance: Provenance
    options: Options
    spec: ModelSpec
    moments: Moments | None
