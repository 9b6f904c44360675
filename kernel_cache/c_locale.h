#pragma once

#include <clocale>

namespace tsfuser {

// Puts the calling thread in the "C" locale while it lives, and then back in the one that it had. It is for calls into
// libraries that read or write numbers with the C library, which otherwise follows the host program's locale.
class CLocaleScope {
 public:
  CLocaleScope() : previous_(uselocale(cLocale())) {}
  CLocaleScope(const CLocaleScope&) = delete;
  CLocaleScope& operator=(const CLocaleScope&) = delete;
  ~CLocaleScope() { uselocale(previous_); }

 private:
  static locale_t cLocale() {
    static const locale_t locale = newlocale(LC_ALL_MASK, "C", nullptr);
    return locale;
  }

  locale_t previous_;
};

}  // namespace tsfuser
