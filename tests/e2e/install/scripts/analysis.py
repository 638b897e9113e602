"""A data analysis over several calls, with no option but the package index."""

from pathlib import Path

from portcullis import Refusal, secure_sandbox_for_agent

with secure_sandbox_for_agent(registries=True) as sbx:
    sbx.pip_install("pandas", "matplotlib")
    sbx.put_file("sales.csv", Path("sales.csv").read_bytes())
    loaded = sbx.run_code("import pandas as pd\nsales = pd.read_csv('sales.csv')", timeout=120)
    assert not loaded.error, loaded

    [totals] = sbx.run_code("totals = sales.groupby('region').amount.sum()\ntotals").results
    assert totals.table.columns == ["region", "amount"], totals
    assert totals.table.rows == [["north", 42], ["south", 5]], totals.table.rows
    [long] = sbx.run_code("pd.DataFrame({'a': [float('nan')] * 5000})").results
    assert (long.table.total_rows, long.table.rows[999:]) == (5000, [[None]]), long
    assert "<table" in long.html
    code = "pd.DataFrame({'a': [1.234567e-13], 'b': [1e999], 'c': pd.Timestamp(1)}, index=[2024])"
    rows = sbx.run_code(code).results[0].table.rows
    assert rows == [[2024, 1.234567e-13, "inf", "1970-01-01T00:00:00.000000001"]], rows
    rows = sbx.run_code("pd.DataFrame({'a': [[1, None], {'b': (2.5,)}]})").results[0].table.rows
    assert rows == [[[1, None]], [{"b": [2.5]}]], rows

    code = "import matplotlib.pyplot as plt\ntotals.plot.bar()\nplt.show()\nplt.plot([1, 2]);"
    plotted = sbx.run_code(code, timeout=120)
    assert [it.png[:4] for it in plotted.results] == [b"\x89PNG"] * 2, plotted
    [figure] = sbx.run_code("figure, axes = plt.subplots()\nfigure").results
    assert figure.png and figure.is_main_result

    refused = sbx.run_code("pd.read_csv('https://docs.test/more.csv')")
    assert refused.refused == (Refusal("docs.test:443", "host_not_allowed", 1),), refused
    assert refused.error and sbx.run_code("int(totals.north)").text == "42"
    print("analysed under", sbx.runtime)
