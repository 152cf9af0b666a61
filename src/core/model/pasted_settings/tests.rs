use super::*;

#[test]
fn a_value_is_found_in_each_way_of_setting_it() {
    let value = "expandable_segments:True,roundup_power2_divisions:[256:1,>:8]";
    let spaced = "expandable_segments: True, roundup_power2_divisions: [256:1, >:8]";
    for form in [
        "VALUE",
        " 'VALUE'\r\n",
        "“VALUE”",
        "NAME=VALUE",
        "    export NAME='VALUE'",
        "export NAME=\"VALUE\"; # less waste",
        "CUDA_VISIBLE_DEVICES=0 NAME=VALUE python train.py --lr=0.1",
        "set \"NAME=VALUE\"",
        "setenv NAME VALUE",
        "ENV NAME VALUE",
        "%env NAME=VALUE",
        "$env:NAME = \"VALUE\"",
        "os.environ['NAME'] = 'VALUE'",
        "os.environ.setdefault(\"NAME\", \"VALUE\")",
        "\"NAME\": \"VALUE\",",
        "  NAME: VALUE",
        "Set NAME=VALUE.",
        "try setting `NAME=VALUE` to avoid fragmentation.",
    ] {
        for name in ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"] {
            for written in [value, spaced] {
                let pasted = form.replace("NAME", name).replace("VALUE", written);
                assert_eq!(torch_conf(&pasted), value, "{pasted}");
            }
        }
    }
}

#[test]
fn an_unset_or_empty_variable_gives_the_defaults() {
    for pasted in ["", "''", "unset PYTORCH_ALLOC_CONF", "export PYTORCH_ALLOC_CONF=\"\""] {
        assert_eq!(torch_conf(pasted), "", "{pasted}");
    }
}
