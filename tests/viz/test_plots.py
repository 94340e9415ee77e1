"""Plots, animations and HTML reports. The HTML tests need headless Chromium."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose
from paths import REPOSITORY_ROOT
from PIL import Image
from samples import (
    BOOK_X,
    BOOK_Y,
    XOR_X,
    XOR_Y,
    format_csv,
    make_customer_rows,
    make_noisy_data,
    make_separable_data,
    write_numbers,
)
from scipy import sparse

from rosenblatt import AdditivePerceptron, BatchPerceptron, DualPerceptron, Perceptron, load, separability
from rosenblatt.viz import plot_boundary, plot_history, plot_separability, plot_terms, style
from rosenblatt.viz.projections import THREE_CLASS_PROJECTED_MODEL

# Matplotlib parses "$...$" as math and omits "_..." from legends, and a browser would run the script.
UNSAFE_NAMES = ["$x^$ <script>document.title='run'</script>", "_hidden"]
SCATTER_Z_ORDERS = {"rows": 3, "mistakes": 4, "hull intersection": 5}


@pytest.fixture
def ax():
    return style.create_axes()


def get_scatters(ax, layer):
    return [collection for collection in ax.collections if collection.zorder == SCATTER_Z_ORDERS[layer]]


def get_scatter_points(ax, layer):
    return np.vstack([scatter.get_offsets() for scatter in get_scatters(ax, layer)])


def test_boundary_and_margin_lines(ax):
    plot_boundary(Perceptron(shuffle=False).fit(BOOK_X, BOOK_Y), BOOK_X, BOOK_Y, ax=ax)
    offsets = [line.get_xydata().sum(axis=1) for line in ax.lines]
    assert_allclose(offsets, [[3, 3], [2, 2], [4, 4]])
    assert len(get_scatter_points(ax, "mistakes")) == 0


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", [Perceptron(), DualPerceptron(kernel="rbf", max_iter=2)])
def test_projection_preserves_distances(ax, layout, model):
    X, y = make_noisy_data(is_integer=False)
    plot_boundary(model.fit(layout(X), y), layout(X), y, ax=ax)
    assert_allclose(np.sort(get_scatter_points(ax, "rows")[:, 0]), np.sort(model.distance(X)))
    assert len(get_scatter_points(ax, "mistakes")) == np.count_nonzero(model.predict(X) != y)


def test_regions_show_predictions_and_sizes_show_alpha(ax):
    X, y = make_noisy_data(90, 2, 3, is_integer=False)
    model = DualPerceptron(kernel="rbf", max_iter=5).fit(X, y)
    image = plot_boundary(model, X, y, ax=ax).images[0]
    assert image.get_array()[0, -1] == model.predict([image.get_extent()[1:3]])[0]
    marker_sizes = get_scatters(ax, "rows")[0].get_sizes()
    alphas = model.alpha_.max(axis=0)[y == 0]
    assert np.corrcoef(marker_sizes, alphas)[0, 1] == pytest.approx(1)


def test_large_data_is_subsampled_with_caption(ax):
    X, y = make_separable_data(200_000, 2)
    plot_boundary(Perceptron().fit(X, y), X, y, ax=ax)
    assert len(get_scatter_points(ax, "rows")) < 4000
    assert f"of {len(y):,} rows" in ax.get_title("right")


def test_separability_and_history_plots(ax):
    hull_ax = plot_separability(separability(XOR_X, XOR_Y), XOR_X, XOR_Y, ax=ax)
    assert_allclose(get_scatter_points(hull_ax, "hull intersection"), [[0.5, 0.5]])
    history_ax = plot_history(Perceptron(shuffle=False).fit(BOOK_X, BOOK_Y), ax=style.create_axes())
    assert history_ax.lines[0].get_ydata().tolist() == [2, 1, 1, 2, 1, 0]


def test_three_features_plot_plane_in_3d():
    X, y = make_separable_data(50, 3)
    model = Perceptron().fit(X, y)
    ax = style.create_axes(is_3d=True)
    corners = plot_boundary(model, X, y, ax=ax).collections[0]._faces[0]
    assert len(corners) >= 3
    assert_allclose(model.decision_function(np.asarray(corners)), 0, atol=1e-9)


@pytest.mark.parametrize("class_count", [3, 12])
def test_multiclass_projection_preserves_predictions(ax, class_count):
    X, y = make_noisy_data(300, 5, class_count, is_integer=False)
    model = Perceptron().fit(X, y)
    points = get_scatter_points(plot_boundary(model, X, y, ax=ax), "rows")
    order = np.argsort(y, kind="stable")  # The points are drawn class by class.
    if class_count == 3:
        projected_scores = THREE_CLASS_PROJECTED_MODEL.compute_scores(np.asarray(points))
        assert (projected_scores.argmax(axis=1) == model.predict(X)[order]).all()
    else:
        assert ((points[:, 0] > 0) == (model.predict(X) == y)[order]).all()
        assert (points[:, 1].round() == y[order]).all()
    assert len({style.get_class_style(label)["color"] for label in range(100)}) == 100


def test_single_feature_keeps_original_units(ax):
    X = [[2001], [2002], [2003], [2004]]
    y = [0, 0, 1, 1]
    for model in Perceptron(), BatchPerceptron():
        plot_boundary(model.fit(X, y), X, y, ax=ax, names=["{year}"])
        assert get_scatter_points(ax, "rows")[:, 0].tolist() == [2001, 2002, 2003, 2004]
        assert ax.get_xlabel() == "{year}"
        contours = [artist for artist in ax.collections if isinstance(artist, ContourSet) and not artist.filled]
        assert_allclose(contours[-1].get_paths()[0].vertices[:, 0], -model.intercept_[0] / model.coef_[0, 0])


def test_overlaid_models_have_distinct_colors(ax):
    history_ax = style.create_axes()
    for name, order in ("first", None), ("second", [0, 2, 2, 2, 1, 2, 2, 2, 0, 2, 2]):
        model = Perceptron(shuffle=False, order=order).fit(BOOK_X, BOOK_Y)
        plot_boundary(model, BOOK_X, BOOK_Y, ax=ax, label=name)
        plot_history(model, ax=history_ax, label=name)
    for axes in ax, history_ax:
        assert [text.get_text() for text in axes.get_legend().get_texts()][-2:] == ["first", "second"]
        assert len({line.get_color() for line in axes.lines}) == 2
        assert len(axes.figure.axes) == 1
    assert_allclose(ax.lines[1].get_xydata() @ [2, 1], 5)


def test_animation_file_size_is_bounded(run_cli):
    write_numbers("data.csv", *make_noisy_data(3000, 12))
    run_cli("trace data.csv --animate page.html")
    assert Path("page.html").stat().st_size < 5e6


def test_svg_escapes_names(ax):
    y = np.array(UNSAFE_NAMES)[[0, 0, 1]]
    svg = style.render_svg(
        plot_boundary(Perceptron().fit(BOOK_X, y), BOOK_X, y, names=UNSAFE_NAMES, ax=ax), UNSAFE_NAMES[0]
    )
    assert svg.count(">$x^$ &lt;script&gt;") == 2
    assert 'aria-label="$x^$ &lt;script&gt;' in svg
    assert svg.count(">_hidden<") == 2
    assert "<script" not in svg


def test_missing_chinese_font_warns(ax, monkeypatch):
    monkeypatch.setattr(style, "_find_chinese_fonts", list)
    with pytest.warns(UserWarning, match="Noto Sans CJK"):
        style.set_axis_labels(ax, ["密度", "y"])


@pytest.mark.parametrize("flags", ["", "--algorithm batch", "--kernel rbf"])
def test_gif_has_one_frame_per_update(run_cli, flags):
    write_numbers("book.csv", BOOK_X, BOOK_Y)
    update_count = run_cli("trace book.csv --animate out.gif --json", flags).json["updates"]
    assert Image.open("out.gif").n_frames == update_count + 1


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    if os.geteuid() == 0:
        flags.append("no-sandbox")  # Chromium does not start as root without it.
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


SPY_ON_SET_INTERVAL_JS = """
const originalSetInterval = setInterval;
setInterval = (...args) => {
    window.intervalMs = args[1];
    return originalSetInterval(...args);
};
"""


def test_animation_controls(run_cli, browser):
    from selenium.webdriver import Keys
    from selenium.webdriver.support.select import Select
    from selenium.webdriver.support.wait import WebDriverWait

    write_numbers("book.csv", BOOK_X, BOOK_Y)
    run_cli("trace book.csv --animate page.html")
    browser.get(Path("page.html").resolve().as_uri())

    def get_step_text():
        return browser.find_element("css selector", "section:not([hidden]) .sums").text

    browser.find_element("id", "step").click()
    assert "w ← w + ηyx = (0, 0) + (3, 3) = (3, 3)" in get_step_text()
    browser.find_element("id", "slider").send_keys(Keys.END)
    assert get_step_text().startswith("The end")
    assert "this mistake" not in browser.find_element("css selector", "section:not([hidden])").text
    browser.find_element("id", "slider").send_keys(Keys.LEFT, Keys.LEFT)
    assert "Update 6" in get_step_text()
    browser.execute_script(SPY_ON_SET_INTERVAL_JS)
    Select(browser.find_element("id", "speed")).select_by_value("4")
    browser.find_element("id", "play").click()
    WebDriverWait(browser, 10).until(lambda _: "The end" in get_step_text())
    assert browser.execute_script("return intervalMs") == 200


def test_dual_animation_in_both_languages(run_cli, browser):
    from selenium.webdriver import ActionChains, Keys

    write_numbers("book.csv", BOOK_X, BOOK_Y)
    for lang, title in ("en", "The dual form on book.csv"), ("zh", "感知机的对偶形式：book.csv"):
        run_cli("trace book.csv --algorithm dual --animate page.html --lang", lang)
        browser.get(Path("page.html").resolve().as_uri())
        assert browser.title == title
        assert "α = (0, 0, 0)" in browser.find_element("tag name", "body").text
        ActionChains(browser).send_keys(Keys.RIGHT * 3).perform()
        section = browser.find_element("css selector", "section:not([hidden])")
        assert "Σ αⱼyⱼK(xⱼ, x₃) + b = 1×1×6 + 1×(-1)×2 + 0 = 4" in section.text
        assert "α₃ ← α₃ + η = 1 + 1 = 2" in section.text
        assert section.find_element("class name", "in-use").text == "x₃ 6 7 2"


def test_report_is_self_contained_and_escapes_input(run_cli, browser):
    table = (
        format_csv(make_customer_rows())
        .replace("pay", UNSAFE_NAMES[0])
        .replace("yes", "是")
        .replace("no", UNSAFE_NAMES[1])
    )
    Path("data.csv").write_bytes(table.encode())
    accuracy = run_cli("train data.csv --report page.html --json").json["train_accuracy"]
    browser.get(Path("page.html").resolve().as_uri())
    page_text = browser.find_element("tag name", "body").text
    for expected_text in (
        *UNSAFE_NAMES,
        "是",
        f"{accuracy:.4f}",
        "not linearly separable",
        "Confusion matrix",
        "most wrong",
    ):
        assert expected_text in page_text
    assert browser.title == "A model of buys in data.csv"
    plots = browser.find_elements("tag name", "svg")
    assert len(plots) == 5 + 3
    assert all(plot.get_attribute("aria-label") for plot in plots)
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.scripts.length") == 0


FIND_WRAPPED_NUMBERS_JS = """
const wrapped = [];
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (walker.nextNode()) {
    for (const match of walker.currentNode.data.matchAll(/\\d[\\d,.]*\\d%?/g)) {
        const range = new Range();
        range.setStart(walker.currentNode, match.index);
        range.setEnd(walker.currentNode, match.index + match[0].length);
        if (range.getClientRects().length > 1 && !walker.currentNode.parentElement.closest("svg")) {
            wrapped.push(match[0]);
        }
    }
}
return wrapped;
"""
GET_CHART_FONT_SIZES_JS = """
return [...document.querySelectorAll("svg text")].map(text => {
    const matrix = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(matrix.a, matrix.b);
});
"""


FIND_CLIPPED_TEXT_JS = """
return [...document.querySelectorAll("svg text")].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.top < outer.top - 1;
}).map(text => text.textContent);
"""
FIND_OVERLAPPING_TEXT_JS = """
const texts = [...document.querySelectorAll("svg text")].map(text => [text.textContent, text.getBoundingClientRect()]);
return texts.flatMap(([name, a], index) => texts.slice(0, index).filter(([, b]) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3
).map(([other]) => [name, other]));
"""
GET_MAX_TABLE_RIGHT_EDGE_JS = (
    "return Math.max(...[...document.querySelectorAll('table')].map(t => t.getBoundingClientRect().right))"
)


def open_page(browser, width, height=800):
    """Open page.html in a viewport of `width` pixels, assert that it does not overflow, and return its text."""
    device_metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device_metrics)
    browser.get(Path("page.html").resolve().as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    return browser.find_element("tag name", "body").text


@pytest.mark.parametrize("class_count", [2, 4, 26])
def test_report_layout_on_mobile_and_desktop(run_cli, browser, class_count):
    X, y = make_noisy_data(30_000, 6, class_count)
    labels = [f"cancelled_the_subscription_{chr(ord('a') + class_index)}" for class_index in y]
    Path("data.csv").write_text(format_csv(np.column_stack([X.round(4), labels])))
    run_cli("train data.csv --report page.html")
    for width in (1280, 360):
        page_text = open_page(browser, width)
        assert browser.execute_script(FIND_WRAPPED_NUMBERS_JS) == []
        assert min(browser.execute_script(GET_CHART_FONT_SIZES_JS)) >= 10
    assert browser.execute_script(GET_MAX_TABLE_RIGHT_EDGE_JS) <= 360
    assert browser.execute_script(FIND_OVERLAPPING_TEXT_JS) == []
    assert ("increasing" in page_text or "decreasing" in page_text) == (class_count == 2)
    confusions = browser.find_elements("css selector", "#confusions li")
    assert bool(confusions) == (class_count > 2)
    assert all("data.csv, line" in confusion.text for confusion in confusions)


@pytest.mark.parametrize("flags", ["--test data.csv", "--class-weight balanced"])
def test_report_threshold_table_counts(run_cli, browser, flags):
    X, y = make_noisy_data(2000)
    y = np.where(X[:, 0] > 0, y, 0)
    write_numbers("data.csv", X, y)
    run_cli("train data.csv --report page.html -o model --threshold 0.3", flags)
    assert "Guessing gives 0.5" in open_page(browser, 360)
    probabilities = load("model").predict_proba(X)[:, 1]
    table_rows = browser.find_elements("css selector", "#thresholds tr:has(td)")
    assert [row.text.split()[0] for row in table_rows if "in use" in row.text] == ["0.3"]
    # Without --test, the counts come from cross-validation, so they only approximate the final model's.
    tolerance = 0 if "test" in flags else 40
    for row in table_rows:
        cells = row.find_elements("tag name", "td")
        threshold, *counts = (float(cell.text.split()[0].replace(",", "")) for cell in cells)
        is_predicted_positive = probabilities >= threshold
        true_positives = y[is_predicted_positive].sum()
        false_positives = (1 - y[is_predicted_positive]).sum()
        false_negatives = y[~is_predicted_positive].sum()
        expected = [is_predicted_positive.sum(), true_positives, false_positives, false_negatives]
        if threshold > 0.1 or not tolerance:
            assert counts == pytest.approx(expected, abs=tolerance)
        assert counts[0] >= 20


def read_counts(browser, selector):
    """Return the first number in each cell of each row that `selector` matches, even if the row is collapsed."""
    script = "return [...document.querySelectorAll(arguments[0])].map(r => [...r.cells].map(c => c.firstChild.data))"
    return [[cell.replace(",", "") for cell in row] for row in browser.execute_script(script, selector)]


@pytest.mark.parametrize("flags", ["", "--weights weight"])
def test_evaluation_report_counts_equal_predictions(run_cli, browser, flags):
    X, y = make_noisy_data(3000)
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=np.resize(["a", "b", "c"], len(y)), churn=y)
    frame[:1500].to_csv("old.csv", index=False)
    frame = frame[1500:].assign(weight=np.resize([0.5, 1, 7], 1500))
    frame.to_csv("new.csv", index=False)
    run_cli("train old.csv -o model")
    run_cli("evaluate model new.csv --report page.html --by shop --costs 1,3", flags)
    page_text = open_page(browser, 360)
    assert browser.execute_script(GET_MAX_TABLE_RIGHT_EDGE_JS) <= 360
    predictions = run_cli("predict model new.csv --json").json
    probabilities = np.array(predictions["p_1"])
    y = y[1500:]

    threshold_rows = read_counts(browser, "#thresholds tr:has(td), #capacities tr:has(td)")
    for threshold, *counts in threshold_rows:
        is_flagged = probabilities >= float(threshold)
        expected = [is_flagged.sum(), y[is_flagged].sum(), (1 - y[is_flagged]).sum(), y[~is_flagged].sum()]
        assert list(map(int, counts)) == expected
    largest_tie = np.unique_counts(probabilities).counts.max()
    assert np.diff(sorted(int(row[1]) for row in threshold_rows)).max() < 15 + largest_tie
    confusion = pd.crosstab(y, np.array(predictions["prediction"])).to_numpy().astype(str).tolist()
    assert read_counts(browser, "#confusion tr:has(td)") == [["churn = 0", *confusion[0]], ["churn = 1", *confusion[1]]]
    assert [row[-1] for row in read_counts(browser, ".classes tr:has(td)")] == np.bincount(y).astype(str).tolist()
    assert [row[-1] for row in read_counts(browser, "#calibration tr:has(td)")] == ["150"] * 10
    assert {row[1] for row in read_counts(browser, "#segments tr:has(td)")} == {"500"}
    caught_count = y[np.argsort(-probabilities)[:150]].sum()
    assert f"The 150 rows with the highest scores include {caught_count} of the {y.sum()}" in page_text


def test_report_of_few_rows_omits_noisy_statistics(run_cli, browser):
    write_numbers("data.csv", *make_noisy_data(17))
    run_cli("train data.csv --report page.html")
    page_text = open_page(browser, 360)
    assert "accuracy" in page_text
    assert not any(heading in page_text for heading in ("highest scores", "Choose a threshold", "Lift", "observed"))


def test_term_histogram_counts_rows():
    rng = np.random.default_rng(0)
    balance = np.where(rng.random(2000) < 0.4, 0, rng.normal(100, 15, 2000))
    figure = plot_terms(AdditivePerceptron().fit({"balance": balance}, rng.random(2000) < balance / 150))
    counts, edges, _ = figure.axes[1].patches[0].get_data()
    assert counts[0] == (balance == 0).sum()
    assert counts[1:-1].tolist() == np.histogram(balance, edges)[0][1:-1].tolist()


def test_shortened_labels_stay_distinct():
    labels = ["Married-civ-spouse", "Married-AF-spouse", "Single", "x" * 30 + "a" + "y" * 30, "x" * 30 + "b" + "y" * 30]
    shortened = style.shorten_labels(labels, 16)
    assert len(set(shortened)) == len(labels)
    assert max(map(len, shortened)) <= 16


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_multilabel_and_tagger_reports(run_cli, browser, lang):
    rows = [[f"{first} then {second}", f"{first},{second}"] for first in ("tea", "jam") for second in ("oil", "rye")]
    pd.DataFrame(rows * 20, columns=["text", "tags"]).to_csv("data.csv", index=False)
    run_cli("train data.csv --text text --multi-label -o model --report page.html --lang", lang)
    assert "1.0000" in open_page(browser, 360)
    run_cli("evaluate model data.csv --by tags --report page.html --lang", lang)
    assert "jam,rye" in open_page(browser, 360)
    corpus_path = REPOSITORY_ROOT / "examples" / "trips.conll"
    run_cli("train -o tagger", corpus_path)
    f1 = run_cli("evaluate tagger --report page.html --json --lang", lang, corpus_path).json["f1"]
    assert f"{f1:.4f}" in open_page(browser, 360)


def test_chinese_report_has_no_english_words(run_cli, browser):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"收入": rng.normal(size=400), "城市": rng.choice(["北京", "上海", None], 400)})
    frame["日期"] = pd.date_range("2024-01-01", periods=400).to_series().sample(frac=1, random_state=0).to_numpy()
    frame["评论"] = ["".join(rng.choice(list("很好差不错一般满意失望推荐"), 14)) for _ in range(400)]
    frame["结果"] = np.where(frame["收入"] + rng.normal(size=400) > 0, "是", "否")
    frame.loc[3, "收入"] = 1e9
    frame.to_csv("data.csv", index=False)
    run_cli("train data.csv --label 结果 --text 评论 --report page.html --lang zh")
    open_page(browser, 360)
    browser.execute_script("document.querySelectorAll('style').forEach(element => element.remove())")
    words = set(re.findall(r"[A-Za-z]{2,}", browser.find_element("tag name", "body").text))
    assert words <= {"data", "csv", "UTF", "AUC", "ROC", "threshold", "rosenblatt", "separable"}


def test_animation_on_a_phone(run_cli, browser):
    from selenium.webdriver import Keys

    write_numbers("book.csv", BOOK_X, BOOK_Y)
    run_cli("trace book.csv --algorithm dual --animate page.html")
    open_page(browser, 360, 640)
    speed = browser.find_element("id", "speed")
    for _ in range(8):
        speed.send_keys(Keys.RIGHT)
        assert browser.execute_script(FIND_OVERLAPPING_TEXT_JS) == []
        sums = browser.find_element("css selector", "section:not([hidden]) .sums")
        assert sums.rect["y"] + sums.rect["height"] < 640
    assert speed.get_attribute("value") == "1"
    assert sums.text.splitlines()[:4] == ["The end", "α = (2, 0, 5)", "w = (1, 1)", "b = -3"]


def test_chinese_report_has_no_english_sentences(run_cli, browser):
    Path("data.csv").write_text(format_csv(make_customer_rows()))
    run_cli("train data.csv --report page.html --lang zh")
    page_text = open_page(browser, 360)
    assert "选择阈值" in page_text
    assert re.findall(r"[a-z]{2,} [a-z]{2,} [a-z]{2,} [a-z]{2,}", page_text) == []


@pytest.mark.parametrize("scale", [0.001, 1000])
def test_animation_fits_mobile_viewport(run_cli, browser, scale):
    X, y = make_noisy_data(12, 2)
    header = ["the monthly income of the whole household"] * 2 + ["label"]
    rows = [header, *np.column_stack([X * scale, y]).astype(str)]
    Path("data.csv").write_text(format_csv(rows))
    run_cli("trace data.csv --animate page.html --limit 3")
    open_page(browser, 360)
    assert browser.execute_script(FIND_CLIPPED_TEXT_JS) == []
