from sockeye_lite.config.plan import Plan


def test_dropout_sets_the_main_one_and_clears_those_not_given():
    args = Plan.resolve({"dropout": 0.3, "transformer_dropout_act": 0.2}, {}).encoder
    assert (args.transformer_dropout_prepost, args.transformer_dropout_attention, args.transformer_dropout_act) == (
        0.3,
        0,
        0.2,
    )
