"""Numbers as a terminal shows them."""


def decimals(value: float) -> str:
    """Three decimals, or more where those would lose a small number's digits."""
    return f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def brief(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.1f}" if abs(value) >= 100 else decimals(value)
