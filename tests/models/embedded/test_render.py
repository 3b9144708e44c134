from kestrel_bench.models.embedded.render import render


def test_the_generation_tag_renders_its_body_and_hides_no_variable():
    source = "a {%- generation -%} {% set x = 'c' %}b{% endgeneration %}{{ x }}"
    assert render(source, {"messages": []}) == "abc"
