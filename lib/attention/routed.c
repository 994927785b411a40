// Routed attention (from a comment on modded-nanogpt's pull request 191). A head has one key but several
// branches, each with its own query and value. Every pair of query and key takes the branch that scores best:
//
//     out_i = the sum over j of softmax_j(max_b s_bij) * v_bj, for the b that gave the maximum
//
// The choice has no gradient of its own, so it borrows that of a softmax over the branches.
#include "lib/attention/attention.h"

const AttentionKind routed_attention = {
    .name = "routed",
    .mix = MIX_ROUTED,
    .forward = standard_forward,
    .backward = standard_backward,
};
