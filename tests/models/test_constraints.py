import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hmmjax as hj


def normal(*constraints, states=2, **options):
    return hj.HMM(hj.Normal(), states, constraints=constraints, **options)


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (normal(), 6),
        (normal(initial="free"), 7),
        (normal(initial=[1, 0]), 6),
        (normal("sd = 1"), 4),
        (normal("sd[0] = sd[1]", "sd[1] = sd[0]"), 5),
        (normal("transition[0,1] = transition[1,0]"), 5),
        (normal("transition[0,1] = transition[1,0]", "stationary[0] = 0.5"), 5),
        (normal("stationary = [0.5, 0.5]"), 5),
        (normal("0.1 <= stationary[0] <= 0.5"), 6),
        (normal("mean[1] - mean[0] = 2 * sd[0]", "log(sd[1] / sd[0]) = 1"), 4),
        (normal("transition[0,0] = 1", states=3), 10),
        (normal("transition[0,1] <= 0", states=3), 11),
        (normal("sd[0] <= 1", "sd[0] >= 1"), 5),
        (normal("transition[0,:] = transition[1,:]"), 5),
        (normal(states=3, allowed=[(0, 1), (1, 2)]), 8),
        (hj.Mixture(hj.Categorical(["a", "b", "c"]), 2, constraints="probability[0, 'c'] = 0"), 4),
    ],
)
def test_degrees_of_freedom(model, count):
    assert model.degrees_of_freedom == count


def test_free_coordinates_are_off_diagonal():
    assert normal("sd = 1").parameter_names == ["transition[0,1]", "transition[1,0]", "mean[0]", "mean[1]"]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (["sd[0] = 1", "sd = 2"], "contradict"),
        (["sd = 0"], "outside its range"),
        (["transition[0,1] = 1.5"], "outside its range"),
        (["mean[0] >= 2", "mean[1] <= 1"], "order of states"),
        (["mean = [3, 0]"], "order_by"),
        (["sd[2] = 1"], "Indices start at 0"),
        (["sigma = 1"], "Unknown parameter"),
        (["sd"], "needs ="),
        (["sd = [1, 2, 3]"], "shapes"),
        (["sd = 1 / 0"], "finite"),
        (["sd = 9 ** 9 ** 9"], "finite"),
        (["sd.real = 1"], "only numbers"),
        (["print(1) = 1"], "Unknown function"),
        (["sd = " + "-" * 5000 + "1"], "nested"),
        (["sd = 1" + " " * 20_000], "limit"),
    ],
)
def test_refusals(constraints, message):
    with pytest.raises(hj.InputError, match=message):
        normal(*constraints)


TOKENS = [*"()[]:,+-*/^@=<>", "sd", "mean", "transition", "stationary", "log", "sum", "0", "1", "1e400", "'a'", "None"]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(TOKENS), max_size=6), st.lists(st.sampled_from(TOKENS), max_size=4))
def test_any_text_is_a_model_or_an_input_error(left, right):
    try:
        model = normal(f"{' '.join(left)} = {' '.join(right)}")
    except hj.InputError:
        return
    assert len(model.parameter_names) <= 6
