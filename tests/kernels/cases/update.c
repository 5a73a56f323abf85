#include "kernels/table.h"

static void add_adamw8bit_cases(unsigned flags)
{
    static const char *const shapes[][2] = {{"[]", "[1]"}, {"[67]", "[1]"}, {"[256]", "[1]"}, {"[5,19,3]", "[2]"}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        FOR_EACH (gradient, "", "bf16")
            add_case(flags,
                     "adamw8bit_update(%s, %s %s, 0.1, 0.5, []{1} bool, %s u8 in=0:256, %s u8 in=0:256, %s in=0.5:1, "
                     "%s in=0.5:1, []{3}) weight_decay=0.1",
                     shapes[i][0], shapes[i][0], gradient, shapes[i][0], shapes[i][0], shapes[i][1], shapes[i][1]);
    /* The moments are the gradient and its square, in every decade of the maps. */
    add_case(flags & ~ONE_TASK, "e = exp([600] in=-17:0); s = sign([600]); g = mul(e, s); adamw8bit_update([600], g, "
                                "0.1, 1, []{1} bool, [600] u8, [600] u8, "
                                "[3] in=0:1, [3] in=0:1, []{0}) beta1=0 beta2=0");
    /* With no gradient, a block of zeros stays so. */
    add_case(flags, "adamw8bit_update([300], [300], 0.1, 0, []{1} bool, [300] u8 in=128:256, [300] u8 in=0:256, "
                    "[2]{0,1}, [2]{0,1}, []{0})");
    add_case(flags | EXACT,
             "adamw8bit_update([300], [300] wild, 0.1, 0.5, []{0} bool, [300] u8, [300] u8, [2], [2], []{2})");
    add_case(FORWARD | FLOAT32, "adamw8bit_update([0], [0], 0.1, 1, []{1} bool, [0] u8, [0] u8, [0], [0], []{2})");
}

static void add_adafactor_cases(unsigned flags)
{
    /* The weight, and its variances. */
    static const char *const shapes[][2] = {{"[]", "[] in=0:1"},
                                            {"[1100]", "[1100] in=0:1"},
                                            {"[5,19]", "[5,1] in=0:1, [1,19] in=0:1"},
                                            {"[40,9,3,3]", "[40,9,3,1] in=0:1, [40,9,1,3] in=0:1"},
                                            {"[70,9,1,1]", "[70,9,1,1] in=0:1, [70,9,1,1] in=0:1"},
                                            {"[3,200,3]", "[3,200,1] in=0:1, [3,1,3] in=0:1"},
                                            {"[2,61,601]", "[2,61,1] in=0:1, [2,1,601] in=0:1"}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        add_case(flags, "adafactor_update(%s, %s, 0.5, 3, []{1} bool, []{8}, %s) weight_decay=0.1", shapes[i][0],
                 shapes[i][0], shapes[i][1]);
        add_case(flags, "adafactor_update(%s, %s bf16, 0.1, 0.5, []{1} bool, []{0}, %s) eps1=0.2 eps2=2 d=2",
                 shapes[i][0], shapes[i][0], shapes[i][1]);
    }
    add_case(flags, "adafactor_update([5,19], [5,19], 0.1, 0, []{1} bool, []{0}, [5,1] in=0:1, [1,19] in=0:1) eps1=0");
    add_case(flags | EXACT, "adafactor_update([5,19], [5,19] wild, 0.1, 0.5, []{0} bool, []{2}, [5,1], [1,19])");
    add_case(FORWARD | FLOAT32, "adafactor_update([0,3], [0,3], 0.1, 1, []{1} bool, []{2}, [0,1], [1,3])");
}

void add_update_cases(void)
{
    const unsigned flags = FORWARD | FLOAT32 | WHOLE;
    FOR_EACH (shape, "[]", "[67]", "[70001]", "[5,19,3] last") {
        add_case(flags, "sgd_update(%s, %s, 0.1, 0.5, []{1} bool) weight_decay=0.1", shape, shape);
        add_case(flags, "adam_update(%s, %s, 0.1, 0.5, []{1} bool, %s, %s in=0:1, []{3}) weight_decay=0.1 decoupled=1",
                 shape, shape, shape, shape);
    }
    FOR_EACH (step, "0", "1", "5000") {
        FOR_EACH (options, "dampening=0.3", "nesterov=1 weight_decay=0.1")
            add_case(flags,
                     "sgd_update([5,19], [5,19] swapped, []{0.1}, []{0.5}, []{1} bool, [5,19], []{%s}) momentum=0.9 %s",
                     step, options);
        FOR_EACH (options, "weight_decay=0.1", "beta1=0 beta2=0.5 eps=0.01")
            add_case(flags,
                     "adam_update([5,19], [5,19] swapped, []{0.1}, []{0.5}, []{1} bool, [5,19], [5,19] in=0:0.01, "
                     "[]{%s}) %s",
                     step, options);
    }
    add_case(flags | EXACT, "sgd_update([67], [67] wild, 0.1, 0.5, []{0} bool, [67], []{2}) momentum=0.9");
    add_case(flags | EXACT, "adam_update([67], [67] wild, 0.1, 0.5, []{0} bool, [67], [67] in=0:1, []{2})");
    add_case(FORWARD | FLOAT32, "adam_update([0], [0], 0.1, 1, []{1} bool, [0], [0], []{2})");
    add_adamw8bit_cases(flags);
    add_adafactor_cases(flags & ~ONE_TASK); /* a GPU runs its decomposition */
}
