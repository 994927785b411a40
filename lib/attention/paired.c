// Paired-head attention (modded-nanogpt, pull request 191). Each token is read as two slots of C / 2
// channels, so head h shares a sequence of 2T slots with head h + H / 2 and sees its keys and values as well
// as its own. The arithmetic is standard attention's; only the addressing differs.
#include "lib/attention/attention.h"

static bool paired_check(const AttentionKind *kind, const ModelConfig *config, Error *error) {
    return config_require_head_groups(config, 2, kind->name, "pairs each head with another", error);
}

const AttentionKind paired_attention = {
    .name = "paired",
    .paired = true,
    .check = paired_check,
    .forward = standard_forward,
    .backward = standard_backward,
};
