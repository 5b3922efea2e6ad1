import pytest

from penwatch.errors import SettingsError
from tests.site.test_loading import SITE_YAML, load_site_text


@pytest.mark.parametrize(
    ("extra_yaml", "expected"),
    [
        ("", (18, (4, 12), (21, 18, 24))),
        ("species: sheep", (48, (12, 18), (17, 14, 19))),
        ("species: sheep\ninseminate_after_h: [10, 16.5]", (48, (10, 16.5), (17, 14, 19))),
    ],
)
def test_species_sets_default_heat_rules(tmp_path, extra_yaml, expected):
    site = load_site_text(tmp_path, SITE_YAML + extra_yaml)
    assert (site.heat_mounts, site.heat_within_h, site.heat_ends_after_h) == (3, 4, 4)
    assert (site.longest_heat_h, site.inseminate_after_h, site.return_days) == expected


@pytest.mark.parametrize(
    "line",
    [
        "heat_mounts: 0",
        "heat_within_h: 19",
        "heat_ends_after_h: 24",
        "longest_heat_h: 73",
        "inseminate_after_h: [12, 4]",
        "inseminate_after_h: 4",
        "return_days: [18, 21, 24]",
        "return_days: [21]",
    ],
)
def test_load_site_names_invalid_heat_rule(tmp_path, line):
    with pytest.raises(SettingsError, match=line.partition(":")[0]):
        load_site_text(tmp_path, SITE_YAML + line)
