#include "client/hook/planner/planner.h"

#include <gtest/gtest.h>

#include <cstring>
#include <sstream>

namespace headpond::hook {
namespace {

constexpr uint32_t kCode = 0x1000;
constexpr uint32_t kData = 0x2000;

uint32_t put(Image& image, uint32_t address, const std::string& hex) {
  std::istringstream words(hex);
  for (unsigned byte = 0; words >> std::hex >> byte;) image.memory[address++] = byte;
  return address;
}

// Lays out functions, given in hexadecimal, one after another from kCode.
Image assemble(const std::vector<std::string>& functions, const std::string& data = "") {
  Image image{.memory = std::vector<uint8_t>(0x3000)};
  for (const std::string& function : functions) {
    const uint32_t start = image.functions.empty() ? kCode : image.functions.back().end;
    image.functions.push_back({start, put(image, start, function)});
  }
  put(image, kData, data);
  return image;
}

Site only_site(const std::vector<std::string>& functions, const std::string& data = "") {
  const std::vector<Site> sites = plan_image(assemble(functions, data));
  EXPECT_EQ(sites.size(), 1U);
  return sites.at(0);
}

TEST(Planner, MovesOnlyWhatAJumpNeeds) {
  const Site site = only_site({"48 89 d7  b8 03 00 00 00  0f 05  c3"});  // mov %rdx, %rdi; mov $3, %eax
  EXPECT_EQ(site.end, kCode + 8);
  EXPECT_EQ(site.moved_bytes, 5);
  EXPECT_EQ(site.number, 3);
  EXPECT_EQ(site.flags, 0);
}

TEST(Planner, IgnoresTheOpcodeInsideAnotherInstruction) {
  EXPECT_TRUE(plan_image(assemble({"b8 0f 05 00 00  c3"})).empty());
}

TEST(Planner, FindsASiteJustPastItsUnwindInformation) {
  Image image = assemble({"b8 38 00 00 00  0f 05  c3", "c3"});
  image.functions[0].end = kCode + 5;
  const Site site = plan_image(image).at(0);
  EXPECT_EQ(site.number, 0x38);
  EXPECT_TRUE(site.has(Site::kNoUnwindInfo));
}

TEST(Planner, RefusesUnknownInstructionsNearASite) {
  EXPECT_THROW(plan_image(assemble({"06  b8 01 00 00 00  0f 05  c3"})), std::runtime_error);
  EXPECT_THROW(plan_image(assemble({"b8 01 00 00 00  0f 05  06  c3"})), std::runtime_error);
  EXPECT_EQ(only_site({"06 c3", "b8 01 00 00 00  0f 05  c3"}).number, 1);
}

// mov %rdx, %rdi; then at kCode + 3, xor %eax, %eax. Both must move, unless something enters between them.
const char* const kTwoInstructions = "48 89 d7  31 c0  0f 05  c3";

TEST(Planner, NeverMovesAJumpTarget) {
  EXPECT_EQ(only_site({kTwoInstructions}).moved_bytes, 5);
  EXPECT_FALSE(only_site({kTwoInstructions, "eb f9"}).patchable());
  EXPECT_TRUE(only_site({kTwoInstructions, "eb f6"}).patchable());  // The first may be one.
}

TEST(Planner, NeverMovesWhatASymbolOrPointerNames) {
  EXPECT_FALSE(only_site({kTwoInstructions}, "03 10 00 00 00 00 00 00").patchable());
}

TEST(Planner, NeverMovesACaseOfASwitch) {
  const char* const dispatch = "48 8d 15 f1 0f 00 00  ff e0";  // lea kData(%rip), %rdx; jmp *%rax
  EXPECT_TRUE(only_site({kTwoInstructions, dispatch}, "00 f0 ff ff").patchable());
  EXPECT_FALSE(only_site({kTwoInstructions, dispatch}, "00 f0 ff ff  03 f0 ff ff").patchable());
}

TEST(Planner, NeverMovesTheTargetOfAComputedGoto) {
  // lea kData(%rip), %rdx; lea base(%rip), %rcx; base: jmp *%rax
  const std::string code =
      std::string(kTwoInstructions) + " 48 8d 15 f1 0f 00 00  48 8d 0d 00 00 00 00  ff e0";
  EXPECT_EQ(only_site({code}).moved_bytes, 5);
  EXPECT_FALSE(only_site({code}, "ed ff ff ff").patchable());
}

TEST(Planner, NeverMovesACallOrALandingPadBehindIt) {
  EXPECT_FALSE(only_site({"e8 fb ff ff ff  31 c0  0f 05  c3"}).patchable());
  EXPECT_FALSE(only_site({"e8 fb ff ff ff  0f 1f 00  31 c0  0f 05  c3"}).patchable());
}

TEST(Planner, RelaysThroughDeadPaddingOnly) {
  const Site site = only_site({"c3  0f 1f 44 00 00", "31 c0  0f 05  c3"});
  EXPECT_EQ(site.moved_bytes, 2);
  EXPECT_EQ(site.relay, kCode + 1);
  EXPECT_FALSE(only_site({"50  0f 1f 44 00 00  c3", "31 c0  0f 05  c3"}).patchable());
  EXPECT_FALSE(only_site({"eb 00  0f 1f 44 00 00  c3", "31 c0  0f 05  c3"}).patchable());
}

TEST(Planner, GivesEachRelayToOneSite) {
  const auto sites = plan_image(assemble({"c3  0f 1f 44 00 00", "31 c0  0f 05  c3", "31 c0  0f 05  c3"}));
  EXPECT_TRUE(sites.at(0).patchable());
  EXPECT_FALSE(sites.at(1).patchable());
}

TEST(Planner, MakesRoomWithADetourButNotFromAnotherSite) {
  const auto sites = plan_image(assemble({"bf 01 00 00 00  be 02 00 00 00  c3", "31 c0  0f 05  c3"}));
  ASSERT_EQ(sites.size(), 2U);
  EXPECT_TRUE(sites[0].has(Site::kDetour));
  EXPECT_EQ(sites[0].number, sites[1].number);
  EXPECT_EQ(sites[1].relay, kCode + 5);
  const auto crowded =
      plan_image(assemble({"bf 01 00 00 00  b8 02 00 00 00  0f 05  c3", "31 c0  0f 05  c3"}));
  EXPECT_FALSE(crowded.at(1).patchable());
}

TEST(Planner, FollowsTheNumberThroughRegistersAndLoops) {
  // mov $60, %edx; loop: xor %edi, %edi; mov %edx, %eax; syscall; jmp loop
  EXPECT_EQ(only_site({"ba 3c 00 00 00  31 ff  89 d0  0f 05  eb f8"}).number, 60);
}

TEST(Planner, DoesNotGuessANumber) {
  EXPECT_EQ(only_site({"48 89 f8  0f 05  c3"}).number, kAnyNumber);                      // An argument.
  EXPECT_EQ(only_site({"b8 01 00 00 00  74 02  31 c0  0f 05  c3"}).number, kAnyNumber);  // One of two.
  EXPECT_EQ(only_site({"b8 00 01 00 00  b0 01  0f 05  c3"}).number, kAnyNumber);         // Changed in part.
  EXPECT_EQ(only_site({"b8 01 00 00 00  0f 05  eb fc"}).number, kAnyNumber);             // A result.
  EXPECT_EQ(only_site({"b8 01 00 00 00  e8 02 00 00 00  0f 05", "c3"}).number, kAnyNumber);  // A callee's.
}

TEST(Planner, MarksSitesWhereAvxRegistersMayBeLive) {
  const std::string site = "b8 01 00 00 00  0f 05  c3";
  const std::string zero_ymm0 = "c5 fc 57 c0 ";
  EXPECT_TRUE(only_site({zero_ymm0 + site}).has(Site::kWideVectors));
  EXPECT_TRUE(only_site({zero_ymm0 + "e8 01 00 00 00  c3", site}).has(Site::kWideVectors));
  EXPECT_FALSE(only_site({zero_ymm0 + "c3", site}).has(Site::kWideVectors));
}

std::vector<std::byte> serialize(const Site& site) {
  const PlanHeader header = make_plan_header(7, {&site, 1});
  std::vector<std::byte> plan(sizeof header + sizeof site);
  std::memcpy(plan.data(), &header, sizeof header);
  std::memcpy(&plan[sizeof header], &site, sizeof site);
  return plan;
}

TEST(Plan, IsRefusedIfDamagedOrForAnotherLibrary) {
  std::vector<std::byte> plan = serialize(only_site({kTwoInstructions}));
  EXPECT_EQ(plan_sites(plan, 7).size(), 1U);
  EXPECT_TRUE(plan_sites(plan, 8).empty());
  for (size_t index = 0; index < plan.size(); ++index) {
    EXPECT_TRUE(plan_sites(std::span(plan).first(index), 7).empty());
    plan[index] ^= std::byte{1};
    EXPECT_TRUE(plan_sites(plan, 7).empty()) << index;
    plan[index] ^= std::byte{1};
  }
}

TEST(Plan, IsRefusedIfASiteWouldWriteOutOfBounds) {
  for (void (*spoil)(Site&) : std::initializer_list<void (*)(Site&)>{
           [](Site& site) { site.moved_bytes = 4; }, [](Site& site) { site.moved_bytes = 200; },
           [](Site& site) { site.code_bytes = 200; }, [](Site& site) { site.displacements = 4; },
           [](Site& site) { site.recheck_bytes = 1; }, [](Site& site) { site.relay = kData; }}) {
    Site site = only_site({kTwoInstructions});
    spoil(site);
    EXPECT_TRUE(plan_sites(serialize(site), 7).empty());
  }
}

}  // namespace
}  // namespace headpond::hook
