/* Gives a baked model the name in MODEL_NAME, so that two can be linked into one program. */
#include "baked.h"

const Model *const MODEL_NAME = &baked_model;
