#pragma once

#include "collective/world.h"

namespace tahr::collective {

/// Divides this machine's cores among its processes, and moves this one onto its part.
HostResources share_host(Group& group);

}  // namespace tahr::collective
