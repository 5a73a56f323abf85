#include "calls.h"

static const char *after(const char *text, const char *marker)
{
    const char *found = text ? strstr(text, marker) : NULL;
    return found ? found + strlen(marker) : NULL;
}

bool call_is(const onnx_node *node, const char *target)
{
    const char *own = after(node ? node->call : NULL, "[target=torch.ops.");
    return own && strncmp(own, target, strlen(target)) == 0;
}

const char *call_argument(const onnx_node *node, int32_t index)
{
    const char *at = after(node->call, "(args = (");
    for (int depth = 0; at && index > 0; at++) {
        depth += (*at == '[' || *at == '(') - (*at == ']' || *at == ')');
        if (!*at || depth < 0)
            return NULL;
        index -= *at == ',' && depth == 0;
    }
    at = at ? at + strspn(at, " ") : NULL;
    return at && *at && *at != ')' ? at : NULL;
}

short_text call_next_tensor(const char **rest)
{
    const char *name = *rest = after(*rest, "%");
    return name ? format_text("%.*s", (int)strcspn(name, ",)]} "), name) : (short_text){""};
}
