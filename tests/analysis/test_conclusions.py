"""The ranked conclusion of the invariance report."""

from nptn_jax._src.analysis import conclusions


def network(trained, **variances):
    names = ("first", "second", "scores")
    found = {"name": "Net", "group": 1, "trained": trained, "images": 9, "wins": {}}
    for kind, values in variances.items():
        layers = [{"normalized_variance": value, "aligned_variance": None} for value in values]
        found[kind] = {"accuracy": [50], "layers": dict(zip(names, layers, strict=True))}
    return found | {"majority_accuracy": 25}


def test_what_training_added_is_ranked_with_the_layer_where_it_begins():
    networks = [
        network(True, flip=[1, 1, 0], shift=[0.1, 1, 1], rotation=[1, 0.5, 0.2]),
        network(False, flip=[1, 1, 0], shift=[1, 1, 0.9], rotation=[1, 1, 1]),
    ]
    record = {
        "networks": networks,
        "transformations": ["flip", "shift", "rotation"],
        "fill": "edge",
    }
    text = conclusions.markdown(record)
    assert "1. rotation: more invariant than untrained, from second on" in text
    assert "2. flip: invariant by construction" in text
    assert "3. shift: no more invariant than untrained" in text
    assert "A constant guess has 25.0% accuracy" in text
