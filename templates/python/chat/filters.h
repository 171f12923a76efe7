/* The filters that sequence_filters.c defines for the table in filters.c. */
#pragma once
#include "python/chat/renderer.h"

#define FILTER(name) Value apply_##name##_filter(Renderer *renderer, Value input, CallArguments arguments)

FILTER(batch);
FILTER(dictsort);
FILTER(first);
FILTER(groupby);
FILTER(items);
FILTER(join);
FILTER(last);
FILTER(map);
FILTER(max);
FILTER(min);
FILTER(reject);
FILTER(rejectattr);
FILTER(reverse);
FILTER(select);
FILTER(selectattr);
FILTER(slice);
FILTER(sort);
FILTER(sum);
FILTER(unique);
