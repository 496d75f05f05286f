// All that the command prints on standard output, as text or as JSON.
#pragma once

#include "fs/check.h"
#include "services/buffer/protocol.h"
#include "services/command/commands.h"
#include "services/command/environment.h"

namespace headpond::services {

struct Reading;

// One thing that a machine may offer.
struct Finding {
  std::string name;
  bool available;
  std::string detail;
  std::string advice;  // Shown only if it is not available.
};

void report_start(const BufferStatus& status, Format format);
void report_status(const BufferStatus& status, Format format);
void report_list(const std::vector<BufferStatus>& statuses, Format format);
void report_readings(const std::vector<Reading>& readings);  // As JSON, on one line.
void report_stand_ins(const std::vector<StandInStatus>& stand_ins, Format format);
void report_variables(const Variables& variables, Format format);
void report_arguments(const std::vector<std::string>& arguments, Format format);
void report_transfer(const Reply& reply, Format format);
void report_started_transfer(const TransferStatus& transfer, Format format);
void report_transfers(const std::vector<TransferStatus>& transfers, Format format);
void report_dry_run(const Reply& reply, Format format);
void report_manifest(const Order& order, Format format);
void report_check(const std::string& path, const fs::CheckReport& report, Format format);
void report_findings(const std::vector<Finding>& findings, Format format);

}  // namespace headpond::services
