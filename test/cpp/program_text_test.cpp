#include "jit_pass/saved/program_text.h"

#include <c10/util/hash.h>
#include <gmock/gmock.h>
#include <torch/csrc/jit/ir/ir.h>

#include <random>

#include "fuser/error.h"

namespace tsfuser {
namespace {

constexpr const char* kBody = R"(differentiable
graph(%0 : Tensor,
      %1 : int[]?):
  %2 : int = prim::Constant[value=-9223372036854775808]()
  %3 : int[] = prim::Constant[value=annotate(List[int], [])]()
  %4 : str[] = prim::Constant[value=["cpu", "a \"b\"\n"]]()
  %5 : Device = prim::Constant[value="cuda:1"]()
  %6 : float = prim::Constant[value=-inf]()
  %7 : NoneType = prim::Constant()
  %8 : bool = aten::__is__(%1, %7)
  prim::If(%8)
    block0():
      %9 : str = prim::type(%5)
      prim::RaiseException(%9, %7)
      -> ()
    block1():
      -> ()
  %10 : Tensor, %11 : Tensor = prim::ConstantChunk[chunks=2, dim=0](%0)
  %12 : Tensor[] = prim::ListConstruct(%10, %11)
  %13 : Tensor = aten::cat(%12, %2)
  return (%13, %6)
)";

std::string sealed(const std::string& body) {
  return "tsfuser-group 1 " + c10::sha1(body).str() + "\n" + body;
}

TEST(ProgramText, IsWrittenAsItWasRead) {
  const GroupProgram program = readProgram(sealed(kBody));
  EXPECT_TRUE(program.differentiable);
  EXPECT_EQ(writeProgram(program), sealed(kBody));
}

TEST(ProgramText, LifetimesAreCommentsThatMustFitTheProgram) {
  EXPECT_EQ(readProgram(sealed(kBody)).lifetimes.ofInput(0), Lifetime::Changes);
  const std::string text = sealed(kBody + std::string("# inputs: retained stays\n# results: stays changes\n"));
  const GroupProgram program = readProgram(text);
  EXPECT_THAT(program.lifetimes.inputs, testing::ElementsAre(Lifetime::Retained, Lifetime::Stays));
  EXPECT_EQ(writeProgram(program), text);
  EXPECT_THROW(readProgram(sealed(kBody + std::string("# inputs: stays\n"))), UserError);
  EXPECT_THROW(readProgram(sealed(kBody + std::string("# inputs: stays lingers\n"))), UserError);
}

TEST(ProgramText, EveryCutAndEveryChangedByteIsRefused) {
  const std::string text = sealed(kBody);
  for (size_t k = 0; k < text.size(); ++k) {
    EXPECT_THROW(readProgram(text.substr(0, k)), UserError) << k;
    std::string changed = text;
    changed[k] = static_cast<char>(changed[k] ^ (1 << k % 8));
    EXPECT_THROW(readProgram(changed), UserError) << k;
  }
}

TEST(ProgramText, AnAnnotationThatNeverClosesIsRefused) {
  EXPECT_THROW(readProgram(sealed("plain\ngraph():\n  %0 : int[] = prim::Constant[value=annotate(List[[int")),
               UserError);
}

TEST(ProgramText, AnyTextWithATrueChecksumIsReadOrRefused) {
  const std::string body = kBody;
  std::mt19937 random(0);
  int refused = 0;
  constexpr int kRounds = 3000;
  for (int round = 0; round < kRounds; ++round) {
    const std::string piece = body.substr(random() % body.size(), random() % 12);
    try {
      readProgram(sealed(std::string(body).replace(random() % body.size(), random() % 12, piece)));
    } catch (const UserError&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(kRounds / 2), testing::Lt(kRounds)));
}

}  // namespace
}  // namespace tsfuser
