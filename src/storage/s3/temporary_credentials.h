#pragma once

#include <string>

#include "storage/s3/credentials.h"

// The programs and servers that hand out credentials. Each function throws InputError, whose text
// holds nothing of a successful answer.

namespace tahr::storage::s3 {

/// Runs `command` in a shell. It keeps this process's terminal, so it may ask for a code.
Credentials run_credential_process(const std::string& command);

/// A role, and the STS server that grants it.
struct Role {
  std::string arn;
  std::string session_name;  ///< This and the next two may be empty.
  std::string external_id;
  std::string seconds;
  std::string server;
  std::string region;
  std::string ca_bundle;
};

Credentials assume_role(const Role& role, const Credentials& caller);
Credentials assume_role_with_web_identity(const Role& role, const std::string& token_file);

/// Asks the agent of ECS, or of EKS's Pod Identity.
Credentials ask_container(const std::string& address, const std::string& ca_bundle);

/// Asks EC2's metadata service, in its version 2.
Credentials ask_instance(const std::string& server, const std::string& ca_bundle);

}  // namespace tahr::storage::s3
