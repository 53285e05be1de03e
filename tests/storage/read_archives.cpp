// Reads the archives that lane_libtorch_cpp.py wrote, trains one step, and writes the results back.
#include <torch/script.h>
#include <torch/torch.h>

#include <string>

struct Net : torch::nn::Module {
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(3, 2));
  torch::nn::BatchNorm1d bn = register_module("bn", torch::nn::BatchNorm1d(2));
  torch::nn::Sequential seq =
      register_module("seq", torch::nn::Sequential(torch::nn::ReLU(), torch::nn::Linear(2, 1)));
};

static void train(Net& net, torch::optim::Adam& optimiser) {
  optimiser.zero_grad();
  auto input = torch::arange(12.0).reshape({4, 3}).sin();
  net.seq->forward(net.bn(net.fc(input))).square().sum().backward();
  optimiser.step();
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string mode = argv[1], folder = std::string(argv[2]) + "/";
  auto net = std::make_shared<Net>();
  torch::optim::Adam optimiser(net->parameters(), mode == "start" ? 0.125 : 1e-3);

  if (mode == "start") {
    train(*net, optimiser);
    torch::save(net, folder + "net.pt");
    torch::save(optimiser, folder + "adam.pt");
  }
  if (mode == "resume") {
    torch::load(net, folder + "net.pt");
    torch::load(optimiser, folder + "adam.pt");
  }
  if (mode != "copy") {
    train(*net, optimiser);
    torch::save(net, folder + mode + ".pt");
    return 0;
  }

  torch::serialize::OutputArchive output;
  torch::Tensor single;
  torch::load(single, folder + "single.pt");
  output.write("single", single + 1);
  std::vector<torch::Tensor> several;
  torch::load(several, folder + "several.pt");
  output.write("several", torch::cat(several));
  torch::serialize::InputArchive input;
  input.load_from(folder + "values.pt");
  for (const auto& key : input.keys()) {
    c10::IValue value;
    input.read(key, value);
    output.write(key, value);
  }
  // As ocaml-torch and tch-rs read their files.
  for (const auto& parameter : torch::jit::load(folder + "weights.ot").named_parameters())
    output.write(parameter.name, parameter.value);
  output.save_to(folder + "copy.pt");
}
