// Settings under the names that they have in Python.
#pragma once

#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace sl::decoding {

class Settings {
 public:
  // Each line of `text` is a name and its values, with spaces between them.
  explicit Settings(const char* text) {
    std::istringstream lines(text);
    for (std::string name; lines >> name;) std::getline(lines, values_[name]);
  }

  template <class T>
  std::vector<T> list(const std::string& name) const {
    std::istringstream words(values_.at(name));
    std::vector<T> values;
    for (T value; words >> value;) values.push_back(value);
    return values;
  }

  double number(const std::string& name) const { return list<double>(name).at(0); }
  int integer(const std::string& name) const { return list<int>(name).at(0); }
  bool flag(const std::string& name) const { return integer(name) != 0; }
  std::string word(const std::string& name) const { return values_.at(name).substr(1); }

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace sl::decoding
