// Without the kernel module a devdax device has one grant at a time, which is all of it. The grant's node is
// a second node of the device, guarded by its mode. Nothing can revoke a mapping, so the device changes hands
// only when no process has it. These do what their namesakes in grant.h do.
#pragma once

#include "services/grant/grant.h"

namespace headpond::services::whole_device {

// `device` is a devdax device.
DeviceSpace attach(const std::string& device, bool erase);
void make(const std::string& device, const std::string& name, uint64_t bytes, bool persistent);

// Before the module takes the device. Returns whether it holds what a grant has left.
bool surrender(const std::string& device);

// Both return false if there is no such grant. Releasing waits for the wipe.
bool give(const std::string& name, const Grantee& grantee);
bool release(const std::string& name);

std::vector<DeviceSpace> devices();
std::vector<Grant> grants();

}  // namespace headpond::services::whole_device
