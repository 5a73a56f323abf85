#include "kernels/table.h"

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
}
