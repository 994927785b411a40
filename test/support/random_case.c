#include "test/support/random_case.h"

#include <string.h>

#include "lib/random.h"
#include "test/support/check.h"

static const char *random_choice(const Field *field, uint64_t bits) {
    int count = 1;
    while (field->choice(count)) count++;
    return field->choice((int)(bits % count));
}

// Writes the options that one attempt draws.
static void draw_options(FILE *out, uint64_t stream, int kind, int context, int head_size) {
    int heads =
        head_size > 40 ? 2 << (random_bits(stream, 0) % 8 == 0) : 2 * (1 + (int)(random_bits(stream, 0) % 3));
    fprintf(out, " --heads %d --channels %d", heads, heads * head_size);
    for (const Field *field = variant_fields; field->help; field++) {
        uint64_t bits = random_bits(stream, 10 + (field - variant_fields));
        if (field->type == FIELD_CHOICE && field->choice(1))
            fprintf(out, " --%s %s", field->name, random_choice(field, bits));
        if (field->type == FIELD_SWITCH && strcmp(field->name, "document-mask") != 0)
            fprintf(out, " --%s%s", bits % 2 ? "" : "no-", field->name);
    }
    fprintf(out, " --attention %s@0", attention_kind_name(kind));
    if (random_bits(stream, 1) % 2) fprintf(out, " --rope-fraction 0.5");
    if (random_bits(stream, 2) % 2)
        fprintf(out, " --window %d@%d", 1 + (int)(random_bits(stream, 3) % context),
                (int)(random_bits(stream, 4) % 2));
}

// Settings that the model refuses are drawn again.
RandomCase random_case(int seed, int kind, int context, int head_size, int batch) {
    RandomCase drawn;
    for (int attempt = 0; attempt < 1000; attempt++) {
        FILE *out = fmemopen(drawn.options, sizeof drawn.options, "w");
        MUST(out || OUT_OF_MEMORY(&setup_error));
        fprintf(out, "--seed %d --context %d --batch %d%s", seed, context, batch,
                seed % 2 ? " --document-mask" : "");
        draw_options(out, random_bits(random_stream(seed, "test case"), attempt), kind, context, head_size);
        fclose(out);
        if (case_parse(&drawn.test_case, drawn.options, &setup_error)) return drawn;
    }
    fail_setup();
}
