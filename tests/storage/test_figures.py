import pytest
from matplotlib.figure import Figure

import nestkit as nk
from nestkit.storage.figures import SIGNATURE_OPTIONS, write_figure


@pytest.mark.parametrize("suffix", SIGNATURE_OPTIONS)
def test_figure_replaces_only_an_earlier_figure(suffix, tmp_path):
    path, figure = tmp_path / f"figure{suffix}", Figure((0.2, 0.2))
    figure.savefig(path)
    before = path.read_bytes()
    with pytest.raises(nk.NestkitError, match="not an earlier version"):
        write_figure(figure, path)
    assert path.read_bytes() == before
    write_figure(figure, path, overwrite=True)
    before = path.read_bytes()
    write_figure(Figure((0.4, 0.2)), path)
    assert path.read_bytes() != before
