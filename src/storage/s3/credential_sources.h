#pragma once

#include "storage/s3/profile.h"
#include "storage/s3/settings.h"

namespace tahr::storage::s3 {

/// The first source that the environment or the profile asks for. Choosing asks no server and runs
/// no program. Throws InputError if there is none, or it is set up wrongly.
CredentialSource choose_credential_source(const Profile& profile, const Settings& settings);

}  // namespace tahr::storage::s3
