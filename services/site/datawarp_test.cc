#include "services/site/datawarp.h"

#include <gtest/gtest.h>

#include "services/base/failure.h"

namespace headpond::services {
namespace {

using Texts = std::vector<std::string>;

const std::string kHead = "#!/bin/sh\n#DW jobdw type=scratch access_mode=private capacity=2GB\n";

JobRequest read(const std::string& script, JobRequest request = {}) {
  add_directives(script, "job", parse_site("[pools.fast]\npath='/fast'\ncapacity='4G'", "site"), request);
  return request;
}

TEST(DataWarp, DirectivesBecomeTheSameRequestAsFlags) {
  const JobRequest request =
      read(kHead +
           "#DW stage_in type=directory source=/pfs/in destination=$DW_JOB_PRIVATE/in\r\n"
           "\n# A comment\n"
           "#DW\tstage_in type=file source=\"/pfs/a b:c\" destination=$DW_JOB_PRIVATE\n"
           "#DW stage_in type=list source=/pfs/list # why\n"
           "#DW stage_out type=file \\\n"
           "#DW   source=${DW_JOB_PRIVATE}/@out destination=/pfs/out\n"
           "date\n#DW swap 1GB\n");
  EXPECT_TRUE(request.datawarp);
  EXPECT_EQ(request.size, "2GB");
  EXPECT_EQ(request.stage_in, (Texts{"/pfs/in:in", "/pfs/a b\\:c:a b\\:c", "@/pfs/list"}));
  EXPECT_EQ(request.stage_out, Texts{"./@out:/pfs/out"});
}

TEST(DataWarp, StripedModeAsksForTheSharedTree) {
  for (const std::string mode : {"striped", "Striped,private", "\"private, striped\""}) {
    const JobRequest request = read(
        "#DW stage_in type=file source=/pfs/a destination=$DW_JOB_STRIPED\n"
        "#DW jobdw type=scratch capacity=1G access_mode=" +
        mode + "\r\n#DW stage_out type=directory source=${DW_JOB_STRIPED}/out destination=/pfs/out\n");
    EXPECT_TRUE(request.shared) << mode;
    EXPECT_EQ(request.stage_in, Texts{"/pfs/a:$HEADPOND_SHARED/a"});
    EXPECT_EQ(request.stage_out, Texts{"$HEADPOND_SHARED/out:/pfs/out"});
  }
  EXPECT_FALSE(read(kHead).shared);
}

TEST(DataWarp, AFlagPrevailsOverTheDirective) { EXPECT_EQ(read(kHead, {.size = "1G"}).size, "1G"); }

TEST(DataWarp, PersistentBuffersBecomeClaimsAndKeepTheirVariablesInPaths) {
  const JobRequest request = read(
      "#BB create_persistent name=my-set capacity=1GiB access=Striped type=scratch\r\n"
      "#DW persistentdw name=my-set\n#DW persistentdw name=ref\n#BB destroy_persistent name=old hurry\n"
      "#DW stage_in type=file source=/pfs/a destination=$DW_PERSISTENT_STRIPED_my-set\n"
      "#DW stage_out type=directory source=${DW_PERSISTENT_STRIPED_ref}/out destination=/pfs/out\n",
      {.claims = {{ClaimKind::kRead, "ref"}}});
  EXPECT_EQ(encode_claims(request.claims), "r:ref,c:my-set:fast:1024:604800:-,w:my-set,d:old");
  EXPECT_EQ(request.stage_in, Texts{"/pfs/a:$HEADPOND_PERSISTENT_my_set/a"});
  EXPECT_EQ(request.stage_out, Texts{"$HEADPOND_PERSISTENT_ref/out:/pfs/out"});
  EXPECT_EQ(request.size, "");
}

TEST(DataWarp, WhatCannotBeHonouredIsRefusedByName) {
  const std::string stage = kHead + "#DW stage_out type=file destination=/pfs/x source=";
  for (const auto& [script, start] : std::vector<std::pair<std::string, std::string>>{
           {kHead + "#DW swap 1GB", "job, line 3: #DW swap is not supported"},
           {"#DW persistentdw name=../x", "job, line 1: ../x cannot be a persistent buffer's name"},
           {"#BB create_persistent name=x", "job, line 1: #BB create_persistent needs capacity="},
           {"#BB create_persistent name=x capacity=1G type=cache",
            "job, line 1: #BB create_persistent type="},
           {"#DW persistentdw name=x\n#BB destroy_persistent name=x",
            "job, line 2: the persistent buffer x would"},
           {stage + "$DW_PERSISTENT_STRIPED_x/../y",
            "job, line 3: '$DW_PERSISTENT_STRIPED_x/../y' is not in"},
           {"#DW jobdw access_mode=ldbalance capacity=1G", "job, line 1: #DW jobdw access_mode=ldbalance is"},
           {"#DW jobdw type=cache access_mode=private", "job, line 1: #DW jobdw type=cache is not"},
           {"#DW jobdw access_mode=private capacity=1G max_mds=yes",
            "job, line 1: #DW jobdw max_mds=yes is not"},
           {"#DW jobdw access_mode=private", "job, line 1: #DW jobdw needs capacity="},
           {"#DW jobdw access_mode=private capacity=5G", "job, line 1: a buffer of 5 GiB cannot be had"},
           {stage + "$DW_JOB_STRIPED/x", "job, line 3: the job has no $DW_JOB_STRIPED"},
           {stage + "$DW_JOB_STRIPED/../x", "job, line 3: '$DW_JOB_STRIPED/../x' is not in the buffer"},
           {stage + "$DW_JOB_PRIVATE/../x", "job, line 3: '$DW_JOB_PRIVATE/../x' is not in the buffer"},
           {"\n#DW stage_in type=list source=/x", "job, line 2: there is no buffer to stage with"}}) {
    try {
      read(script);
      ADD_FAILURE() << script;
    } catch (const Failure& failure) {
      EXPECT_EQ(std::string(failure.what()).substr(0, start.size()), start);
    }
  }
}

}  // namespace
}  // namespace headpond::services
