"""What the pictures hold, and the highlighted results."""

import io
import pickle
import warnings
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager, pyplot

from bertzoo import plot, presets
from bertzoo.plot import figures
from bertzoo.tasks.question_answering import Answer
from bertzoo.text.highlighting import Highlighted

from tiny import assert_close

pytestmark = pytest.mark.once
matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def no_figure_stays_open():
    yield
    pyplot.close("all")
    figures._font_with_hangul.cache_clear()


def drawn(figure, index=0):
    """A panel's numbers, and the labels of its rows and of its columns."""
    figure.savefig(io.BytesIO())
    panel = figure.axes[index]
    labels = (
        [each.get_text() for each in axis.get_ticklabels()] for axis in (panel.yaxis, panel.xaxis)
    )
    return np.asarray(panel.images[0].get_array()), *labels


def test_attention_has_a_panel_for_each_layer_and_head(pretrained):
    maps, figure = (
        pretrained.attention("the cat"),
        plot.attention(pretrained, "the cat", None, [3, 1]),
    )
    assert [panel.get_title() for panel in figure.axes][1:3] == [
        "layer 0, head 1",
        "layer 1, head 3",
    ]
    values, rows, _ = drawn(figure, 2)
    assert_close(values, maps[1, 3])
    assert rows == ["[CLS]", "the", "cat", "[SEP]"]
    assert_close(drawn(plot.attention(pretrained, "the cat", heads="mean"))[0], maps[-1].mean(0))
    with pytest.raises(ValueError, match="`layers` must be from 0 to 1"):
        plot.attention(pretrained, "the cat", layers=2)


def test_a_confusion_matrix_has_the_truth_in_its_rows():
    odd = r"$\frac{$ 5"  # as a formula, this could not be drawn
    values, rows, columns = drawn(plot.confusion(["a", "a", odd], ["a", odd, odd], ["a", odd]))
    assert (values.tolist(), rows, columns) == ([[1, 1], [0, 1]], ["a", odd], ["a", odd])
    with pytest.raises(ValueError, match="1 to 128 labels"):
        plot.confusion(range(200), range(200))


def test_a_similarity_map_holds_the_cosines(checkpoint):
    model, texts = presets.load(checkpoint(), "embedding"), ["the cat", "a dog " * 20]
    values, rows, columns = drawn(plot.similarity(model, texts, "bird"))
    assert_close(values, model.similarity(texts, ["bird"]))
    assert (rows[1][-1], len(rows[1]), columns) == ("…", 40, ["bird"])


def test_curves_come_from_a_history_or_a_command_s_log(classifier, tmp_path):
    data = ["a cat", "a dog"], [0, 1]
    logs = classifier().fit(
        *data, validation_data=data, initial_epoch=1, epochs=5, validation_freq=3, verbose=0
    )
    training, validation = plot.history(logs).axes[0].lines
    assert training.get_xydata().T.tolist() == [[2, 3, 4, 5], logs.history["loss"]]
    assert validation.get_xydata().T.tolist() == [[3], logs.history["val_loss"]]
    (tmp_path / "log.csv").write_text("epoch,loss,step\n0,3,10\n1,9,20\n1,2,20\n")
    assert plot.history(tmp_path).axes[0].lines[0].get_xydata().tolist() == [[10, 3], [20, 2]]
    with pytest.raises(ValueError, match="Did you mean loss"):
        plot.history(logs, "los")


def test_hangul_is_drawn_if_a_font_has_it():
    if not figures._font_with_hangul():
        pytest.skip("no installed font has Hangul")
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each missing glyph
        assert drawn(plot.confusion(["긍정"], ["부정"]))[1] == ["긍정", "부정"]


def test_without_such_a_font_one_is_named(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    with pytest.warns(UserWarning, match="fonts-nanum"):
        plot.confusion(["긍정"], ["부정"])


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_entities_are_marked_and_their_text_and_labels_stay_text(checkpoint):
    folder = checkpoint("BertForTokenClassification", num_labels=3)
    model = presets.load(folder, labels=["<i>a", "<i>b", "<i>c"])
    found = model.tag("<script>Ann &amp; left")
    page = Page(found)
    assert set(page.tags) == {"p", "mark", "small", "b"}
    assert page.tags.count("mark") == len(found)
    for label in model.labels:
        page.text = page.text.replace(f" {label}", "")
    assert page.text == "<script>Ann &amp; left"
    assert pickle.loads(pickle.dumps(found)) == list(found)


def test_overlapping_answers_get_a_line_each_and_a_long_context_is_shortened(checkpoint):
    context = "a cat " + "x" * 10**6
    page = Page(Highlighted([Answer("a cat", 0, 5, 0.6), Answer("cat", 2, 5, 0.3)], context))
    assert page.tags.count("p") == 2
    assert page.text.startswith("a cat 0.60 xx")
    assert len(page.text) < 1000
    model = presets.load(checkpoint("BertForQuestionAnswering"))
    assert Page(model.answer("who", "the cat sat")).tags.count("mark") == 1
