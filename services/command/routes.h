#pragma once

#include "services/buffer/routes.h"
