// The prefixes of some sentences, so that a causal decoder computes each of them once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace levt {

struct PrefixTree {
  struct Node {
    int64_t token;  // the last of its prefix
    int parent, depth;
    std::vector<int> children = {};
  };

  std::vector<Node> nodes;  // The first is <s>. A parent comes before its children.

  // Returns the node that predicts each of the tokens, which follow <s>. New nodes are added.
  std::vector<int> add_path(const std::vector<int64_t>& tokens) {
    if (nodes.empty()) nodes.push_back({0, -1, 0});
    std::vector<int> path{0};
    for (size_t at = 0; at + 1 < tokens.size(); ++at) {
      std::vector<int>& children = nodes[path.back()].children;
      const auto known = std::find_if(children.begin(), children.end(),
                                      [&](int child) { return nodes[child].token == tokens[at]; });
      const bool is_new = known == children.end();
      path.push_back(is_new ? children.emplace_back(nodes.size()) : *known);
      if (is_new) nodes.push_back({tokens[at], path[at], int(at) + 1});
    }
    return path;
  }
};

}  // namespace levt
