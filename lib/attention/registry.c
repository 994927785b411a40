// Every kind of attention. The first is what a config.json without the key means.
#include "lib/attention/attention.h"

extern const AttentionKind standard_attention, diff_attention, paired_attention, diff_paired_attention,
    diff2_attention, diff_relu_attention, diff_step_attention, routed_attention;

static const AttentionKind *const kinds[] = {
    &standard_attention,    &diff_attention,   &paired_attention,
    &diff_paired_attention, &diff2_attention,  &diff_relu_attention,
    &diff_step_attention,   &routed_attention, NULL,
};

const AttentionKind *attention_kind(int index) { return kinds[index]; }

const char *attention_kind_name(int index) { return kinds[index] ? kinds[index]->name : NULL; }
